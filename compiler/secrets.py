"""Keys written into a flow are left out of the text that is stored with its runs."""

import re
from collections.abc import Iterator

from handrail.compiler.language.schema import FlowEntry
from handrail.compiler.language.source import Source, Text
from handrail.core.data import digest
from handrail.core.environment import VARIABLE
from handrail.core.errors import ConfigError

_SECRET_NAME = re.compile("key|token|secret|pass|auth|cookie|credential", re.IGNORECASE)
_PLACEHOLDER = re.compile("NOT-STORED-[0-9a-f]{24}")


def _settings(flow: FlowEntry) -> Iterator[tuple[tuple[str, ...], Text]]:
    yield from ((("model", model.name), model.api_key) for model in flow.model if model.api_key)
    for server in flow.mcp:
        groups = {"env": server.env, "headers": server.headers}
        groups |= {f"tenant {tenant}": headers for tenant, headers in server.tenant_headers.items()}
        for group, settings in groups.items():
            yield from (
                (("mcp", server.name, group, name), text)
                for name, text in settings.items()
                if _SECRET_NAME.search(name)
            )


def withhold(source: Source, flow: FlowEntry, secrets: dict[str, str]) -> str:
    """The text with a placeholder for each key. `secrets` gains what they stand for."""
    spans = {}
    for place, text in _settings(flow):
        variables = list(VARIABLE.finditer(text))
        if text.strip() and (not variables or any(variable[2] for variable in variables)):
            span = text.part(0, len(text))
            spans[span.start, span.end] = f"NOT-STORED-{digest(flow.flow, place)}"
    stored = source.text
    for (start, end), placeholder in sorted(spans.items(), reverse=True):
        secrets[placeholder] = stored[start:end]
        stored = stored[:start] + placeholder + stored[end:]
    return stored


def restore(stored: str, secrets: dict[str, str]) -> str:
    """Put in the keys of the flow as it is deployed now."""
    if set(_PLACEHOLDER.findall(stored)) - secrets.keys():
        raise ConfigError(
            "the run's flow had a key written into it, which was not stored and is no longer in the flow file. "
            "Put it back to go on; a key written as ${NAME} has no such trouble"
        )
    return _PLACEHOLDER.sub(lambda found: secrets[found[0]], stored)
