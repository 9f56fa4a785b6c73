"""A flow as a Mermaid chart."""

from handrail.compiler.layout import END, START, Box, drawing
from handrail.nodes.plan import Plan

_FIXED = {"start": '(["start"])', "end": '(["end"])', "join": '(("join"))'}
_BRACKETS = {"agent": "(%s)", "flow": "[[%s]]", "review": "{{%s}}", "fallback": "[/%s/]"}


def mermaid(plan: Plan) -> str:
    boxes, arrows = drawing(plan)
    # Ids are ours, since Mermaid has keywords and a name can be any word.
    ids = {box.name: f"n{index}" for index, box in enumerate(boxes[1:])} | {START: "begin", END: "finish"}
    lines = [ids[box.name] + _shape(box) for box in boxes]
    for source, target, label, is_fallback in arrows:
        caption = f"|{_quoted(label)}|" if label else ""
        lines.append(f"{ids[source]} {'-.->' if is_fallback else '-->'}{caption} {ids[target]}")
    return "\n    ".join(["flowchart TD", *lines])


def _shape(box: Box) -> str:
    note = f"for each of {box.for_each}" if box.for_each else ""
    return _FIXED.get(box.kind) or _BRACKETS.get(box.kind, "[%s]") % _quoted(box.name, box.detail, note)


def _quoted(*lines: str) -> str:
    """Every sign that Mermaid or HTML could act on is written as an entity."""
    escaped = (
        "".join(c if c.isalnum() or c in " ._-,=!()[]/@'" else f"#{ord(c)};" for c in line)
        for line in lines
        if line
    )
    return '"' + "<br/>".join(escaped) + '"'
