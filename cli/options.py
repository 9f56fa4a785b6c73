"""Options that several commands share, and how their values are read."""

from typing import Annotated, Any

from typer import Argument, Option

from handrail.core.data import from_json
from handrail.core.errors import InputError

FlowFile = Annotated[str, Argument(metavar="FLOW", help="The flow's YAML file.")]
RunId = Annotated[str, Argument(metavar="RUN_ID")]
Db = Annotated[
    str | None,
    Option("--db", metavar="URL", help="sqlite:///PATH. Default: HANDRAIL_DB, or .handrail/runs.db."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Tenant = Annotated[str | None, Option("--tenant", metavar="TENANT", help="Act within this tenant.")]
Permissions = Annotated[
    list[str] | None,
    Option("--permission", metavar="PERMISSION", help="A permission that you hold. Repeatable."),
]
NoInput = Annotated[
    bool, Option("--no-input", help="Do not ask at the terminal; exit 3 if a person is needed.")
]
MovedFlow = Annotated[
    str | None, Option("--flow", metavar="FILE", help="Where the run's flow is now, if it has moved.")
]
Connect = Annotated[bool, Option("--connect", help="Also ask the flow's MCP servers for their tools.")]


def json_value(text: str, what: str) -> Any:
    try:
        return from_json(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise InputError(f"{what} must be JSON: {error}") from None


def json_or_text(text: str, what: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        try:
            return from_json(text)
        except ValueError:
            return text
    return json_value(text, f"{what} begins like JSON, so it")
