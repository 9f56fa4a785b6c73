"""Keys written into a flow are left out of the text that is stored with its runs."""

import json
import re
from collections.abc import Iterator

import yaml

from handrail.compiler.language.schema import FlowEntry
from handrail.compiler.language.source import Source, Text
from handrail.core.data import digest
from handrail.core.errors import ConfigError

_SECRET_NAME = re.compile("key|token|secret|pass|auth|cookie|credential", re.IGNORECASE)
_PLACEHOLDER = re.compile("NOT-STORED-[0-9a-f]{24}")
_ONLY_VARIABLES = re.compile(r"([A-Za-z]+ )?(\$\{\w+\}[: ]?)*")
_ANCHOR = re.compile(r"([&!]\S*\s+)*")
_SECRET_COMMENT = re.compile(f"#.*({_SECRET_NAME.pattern}).*", re.IGNORECASE)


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
    stored, spans = source.text, dict.fromkeys(_secret_comments(source.text), "#")
    for place, text in _settings(flow):
        placeholder = f"NOT-STORED-{digest(flow.flow, place)}"
        secrets[placeholder] = json.dumps(text, ensure_ascii=False)  # also a ${VAR} that has replaced a key
        if not _ONLY_VARIABLES.fullmatch(text.strip()):
            written = stored[text.span.start : text.span.end].rstrip()
            end = text.span.start + len(written)
            spans[end - len(_ANCHOR.sub("", written, count=1)), end] = placeholder
    for (start, end), replacement in sorted(spans.items(), reverse=True):
        stored = stored[:start] + replacement + stored[end:]
    return stored


def _secret_comments(text: str) -> Iterator[tuple[int, int]]:
    """Such as a key that was commented out. Comments are what lies between YAML's tokens."""
    if _SECRET_COMMENT.search(text):
        position = 0
        for token in yaml.scan(text, yaml.CSafeLoader):
            assert token.start_mark and token.end_mark
            yield from (
                found.span() for found in _SECRET_COMMENT.finditer(text, position, token.start_mark.index)
            )
            position = max(position, token.end_mark.index)


def restore(stored: str, secrets: dict[str, str]) -> str:
    """Put in the keys of the flow as it is deployed now."""
    if set(_PLACEHOLDER.findall(stored)) - secrets.keys():
        raise ConfigError(
            "the run's flow had a key written into it, which was not stored, and the flow file no longer has "
            "that setting on a model or server of that name. Put it back to go on, as the key or as ${NAME}"
        )
    return _PLACEHOLDER.sub(lambda found: secrets[found[0]], stored)
