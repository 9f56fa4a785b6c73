"""A flow as a Mermaid chart: its own nodes and routes, without the machinery between them."""

from collections.abc import Iterator

from handrail.compiler.layout import END, can_fail, fallback_edges, route_edges
from handrail.nodes.plan import Agent, Each, FlowStep, Join, Node, Plan, Review, ToolStep


def mermaid(plan: Plan) -> str:
    # Ids are ours, since Mermaid has keywords and a name can be any word.
    ids = {name: f"n{index}" for index, name in enumerate(plan.nodes)} | {END: "finish"}
    shapes = [
        'begin(["start"])',
        *(ids[name] + _shape(node) for name, node in plan.nodes.items()),
        'finish(["end"])',
    ]
    edges = [f"begin --> {ids[name]}" for name in plan.start]
    for name, node in plan.nodes.items():
        for target, label, arrow in _edges(plan, node):
            if target not in ids:
                ids[target] = f"n{len(ids)}"
                shapes.append(f"{ids[target]}[/{_quoted(target)}/]")
            edges.append(f"{ids[name]} {arrow}{f'|{_quoted(label)}|' if label else ''} {ids[target]}")
    return "\n    ".join(["flowchart TD", *shapes, *dict.fromkeys(edges)])


def _edges(plan: Plan, node: Node) -> Iterator[tuple[str, str, str]]:
    yield from ((target, label, "-->") for target, label in route_edges(plan, node.name))
    if can_fail(plan, node):
        yield from ((action, trigger, "-.->") for action, trigger in fallback_edges(plan, node.name))


def _shape(node: Node, note: str = "") -> str:
    match node:
        case Each():
            return _shape(node.body.nodes[node.name], f"for each of {node.items}")
        case Agent():
            return f"({_quoted(node.name, ', '.join(node.tools), note)})"
        case ToolStep():
            return f"[{_quoted(node.name, node.tool, note)}]"
        case FlowStep():
            return f"[[{_quoted(node.name, node.flow.file, note)}]]"
        case Review():
            return f"{{{{{_quoted(node.name)}}}}}"
        case Join():
            return '(("join"))'


def _quoted(*lines: str) -> str:
    """Every sign that Mermaid or HTML could act on is written as an entity."""
    escaped = (
        "".join(c if c.isalnum() or c in " ._-,=!()[]/@'" else f"#{ord(c)};" for c in line)
        for line in lines
        if line
    )
    return '"' + "<br/>".join(escaped) + '"'
