"""Settings that may be secrets are left out of the text that is stored with a flow's runs.

Nothing tells a secret from any other value, so only what is plainly none is kept. A run that needs the rest
takes it from the flow as it is deployed, as it does its Python tools.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from handrail.compiler.language.schema import FlowEntry
from handrail.compiler.language.source import Source, Text
from handrail.core.data import digest
from handrail.core.environment import NOT_STORED
from handrail.core.errors import ConfigError
from handrail.models.settings import ModelPlan
from handrail.tools.servers import Server

_VARIABLE = r"\$\{\w+\}"
_ONLY_VARIABLES = re.compile(rf"((Bearer|Basic|Token) )?({_VARIABLE}[: ]?)*", re.IGNORECASE)
_USUAL_PART = rf"({_VARIABLE}|v\d+(alpha|beta)?\d*|api|mcp|sse|openai|compatible-mode)"
_PLAIN_URL = re.compile(rf"(https?://[\w.\[\]:-]+|{_VARIABLE})(/{_USUAL_PART}?)*(\?(\w+={_VARIABLE}&?)*)?")
_PLAIN_ARGUMENT = re.compile(rf"-[A-Za-z]|--[a-z][a-z-]*(={_VARIABLE})?|@[a-z-]+/[a-z-]+|stdio")
_PROPERTIES = re.compile(r"([&!]\S*\s+)*")
_COMMENT = re.compile("#.*")


@dataclass
class Connections:
    """What a flow that is deployed now says of its models and servers."""

    models: dict[tuple[str, str], ModelPlan] = field(default_factory=dict)
    servers: dict[tuple[str, str], Server] = field(default_factory=dict)
    """Both by the name of their flow, and their own."""
    anchored: dict[str, str] = field(default_factory=dict)
    """By placeholder, each value with a YAML anchor, which other parts of the flow may share."""

    def model_for(self, flow: str, stored: ModelPlan) -> ModelPlan:
        """A key is only ever sent to the URL that it is deployed with."""
        now = self.models.get((flow, stored.name)) or _only(self.models, stored.name)
        if not (isinstance(now, ModelPlan) and NOT_STORED.search(f"{stored.base_url} {stored.api_key}")):
            return stored
        is_same_place = stored.base_url == now.base_url or NOT_STORED.search(stored.base_url or "")
        return replace(
            stored, id=stored.id if is_same_place else now.id, base_url=now.base_url, api_key=now.api_key
        )

    def server_for(self, flow: str, stored: Server) -> Server:
        now = self.servers.get((flow, stored.name)) or _only(self.servers, stored.name)
        settings = [text for tenant in ["", *stored.tenant_headers] for text in stored.settings(tenant)]
        return now if isinstance(now, Server) and any(map(NOT_STORED.search, settings)) else stored

    def restore(self, stored: str) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1] not in self.anchored:
                raise ConfigError(
                    f"the run's flow had a setting with the anchor &{found[2]}, which was not stored, since it may "
                    "be a secret; to go on, put that anchor back on a model's or server's setting"
                )
            return self.anchored[found[1]]

        return re.sub(r'"\$\{(NOT_STORED_[0-9a-f]{24}):-&([^}]*)\}"', value, stored)


def _only(deployed: dict[tuple[str, str], ModelPlan] | dict[tuple[str, str], Server], name: str) -> object:
    """For a sub-flow that has been renamed or inlined."""
    found = [each for (_, own), each in deployed.items() if own == name]
    return found[0] if len(found) == 1 else None


def _settings(flow: FlowEntry, folder: Path) -> Iterator[tuple[Text, bool]]:
    """Each with whether it is plainly no secret."""
    urls = [*(model.base_url for model in flow.model), *(server.url for server in flow.mcp)]
    yield from ((url, bool(_PLAIN_URL.fullmatch(url))) for url in urls if url)
    values = [model.api_key for model in flow.model]
    for server in flow.mcp:
        values += [
            each
            for group in (server.env, server.headers, *server.tenant_headers.values())
            for each in group.values()
        ]
        yield from ((each, _is_plain_argument(each, folder)) for each in server.args)
    yield from ((value, bool(_ONLY_VARIABLES.fullmatch(value.strip()))) for value in values if value)


def _is_plain_argument(text: str, folder: Path) -> bool:
    try:
        return bool(
            _PLAIN_ARGUMENT.fullmatch(text) or _ONLY_VARIABLES.fullmatch(text) or (folder / text).exists()
        )
    except (OSError, ValueError):  # no file can have that name
        return False


def withhold(source: Source, flow: FlowEntry, folder: Path, connections: Connections) -> str:
    """The text without its comments, and with a placeholder for each setting that may be a secret."""
    stored, spans = source.text, dict.fromkeys(_comments(source.text), "#")
    spans |= dict.fromkeys(_unused_values(source.text), '""')
    for text, is_plain in _settings(flow, folder):
        written = stored[text.span.start : text.span.end].rstrip()
        properties = _PROPERTIES.match(written)[0]  # type: ignore[index]
        start, placeholder = text.span.start + len(properties), "${NOT_STORED}"
        if (anchor := re.search(r"&(\S+)", properties)) and _is_used_elsewhere(
            anchor[1], text, flow, folder, stored
        ):
            name = f"NOT_STORED_{digest(flow.flow, anchor[1])}"
            connections.anchored[name], placeholder = (
                json.dumps(text, ensure_ascii=False),
                f"${{{name}:-&{anchor[1]}}}",
            )
        if not is_plain:
            spans[start, text.span.start + len(written)] = f'"{placeholder}"'
    pieces, position = [], 0
    for (start, end), replacement in sorted(spans.items()):
        if start >= position:  # or else it is inside the last
            pieces += [stored[position:start], replacement]
            position = end
    return "".join([*pieces, stored[position:]])


def _unused_values(text: str) -> Iterator[tuple[int, int]]:
    """Those under an `x-` key that no part of the flow takes, such as an earlier key."""
    top = yaml.compose(text, yaml.CSafeLoader) if re.search(r"\bx-", text) else None
    if isinstance(top, yaml.MappingNode):
        used = _values_under([value for key, value in _merged(top) if not key.startswith("x-")], _merged)
        for node in _values_under([top], lambda mapping: mapping.value) - used:
            written = text[node.start_mark.index : node.end_mark.index].rstrip()
            if len(written) > (properties := len(_PROPERTIES.match(written)[0])):  # type: ignore[index]
                yield node.start_mark.index + properties, node.start_mark.index + len(written)


def _values_under(nodes: list[Any], pairs: Callable[[Any], Iterable[tuple[Any, Any]]]) -> set[Any]:
    seen = set()
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += node.value if isinstance(node, yaml.SequenceNode) else []
            nodes += [value for _, value in pairs(node)] if isinstance(node, yaml.MappingNode) else []
    return {node for node in seen if isinstance(node, yaml.ScalarNode)}


def _merged(mapping: Any) -> list[tuple[Any, Any]]:
    own = {str(key.value): value for key, value in mapping.value}
    merged = own.pop("<<", None)
    for other in merged.value if isinstance(merged, yaml.SequenceNode) else [merged] if merged else ():
        own = dict(_merged(other)) | own
    return list(own.items())


def _is_used_elsewhere(anchor: str, text: Text, flow: FlowEntry, folder: Path, source: str) -> bool:
    as_settings = sum(other.span == text.span for other, _ in _settings(flow, folder))
    return len(re.findall(rf"[*&]{re.escape(anchor)}(?![\w-])", source)) > as_settings


def _comments(text: str) -> Iterator[tuple[int, int]]:
    """One may be a key that was commented out. Comments are what lies between YAML's tokens."""
    if "#" in text:
        position = 0
        for token in yaml.scan(text, yaml.CSafeLoader):
            assert token.start_mark and token.end_mark
            yield from (found.span() for found in _COMMENT.finditer(text, position, token.start_mark.index))
            position = max(position, token.end_mark.index)
