"""Tools that every flow has."""

from handrail.core.risk import Risk
from handrail.nodes.shapes import SchemaShape
from handrail.nodes.tools.tool import Rules, Tool

ASK_HUMAN = Tool(
    "ask.human",
    "built in",
    "Ask the user a question, and wait for the answer.",
    SchemaShape({"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]}),
    Rules(Risk.READ_ONLY),
)
