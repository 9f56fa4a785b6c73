from handrail import tool
import no_such_package
