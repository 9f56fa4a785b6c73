"""PyYAML's errors, as what the author did and how to mend it."""

import re

import yaml

from handrail.compiler.language.source import Source, Span
from handrail.compiler.report import Problem

MAX_NESTING = 40
_SPECIAL_IN_BRACES = re.compile(
    r"""(?<=[:,\[] )(?:[a-z]+(?:\[\])+\??|[a-z]+\?|[^\s"',{}]*\$\{[^}]*\}[^\s,}]*)"""
)


def too_deep(where: Span) -> Problem:
    return Problem(where, "too-large", f"this is nested more than {MAX_NESTING} deep", "flatten it")


def explain(source: Source, error: yaml.MarkedYAMLError) -> Problem:
    problem, context = str(error.problem), str(error.context)
    opened = "quoted scalar" in context or "simple key" in context
    mark = (error.context_mark if opened else None) or error.problem_mark
    offset = min(mark.index if mark else 0, len(source.text.rstrip("\n")))
    number, column = source.locate(offset)
    line, line_start = source.lines[number], source.line_starts[number]
    indent = line[: len(line) - len(line.lstrip())]

    def at(start: int, end: int) -> Span:
        return Span(source, line_start + start, line_start + end)

    if "nesting" in problem:
        return too_deep(at(column, column + 1))
    if odd := re.search("[\t\xa0\u3000]", indent):
        what = "a tab" if odd[0] == "\t" else "a non-breaking or full-width space"
        return Problem(
            at(*odd.span()),
            "bad-indentation",
            f"this line is indented with {what}",
            "indent with plain spaces",
        )
    if "flow" in context:
        for special in _SPECIAL_IN_BRACES.finditer(line):
            if special.start() <= column <= special.end():
                return Problem(
                    at(*special.span()),
                    "needs-quotes",
                    f"inside {{}} or [], {special[0]} needs quotes",
                    f'write "{special[0]}"',
                )
    # A key without its colon runs on into the next line, which is where YAML notices.
    for row in (number, max(0, number - 1)):
        if colon := re.match(r"[\s-]*\w+(：|:(?![ /]|$))", source.lines[row]):
            where = Span(source, *(source.line_starts[row] + end for end in colon.span(1)))
            what = "is full-width" if colon[1] == "：" else "has no plain space after it"
            return Problem(where, "yaml-syntax", f"this colon {what}", "write `:` and a space")
    if line.startswith("```"):
        return Problem(
            at(0, 3), "yaml-syntax", "this is a Markdown code fence", "remove it, and the one at the end"
        )
    if "flow" in context and line[column : column + 1] in ("[", "{") and "}" in line[column:]:
        message = "inside {} or [], text with brackets in it needs quotes"
        return Problem(
            at(column, column + 1), "needs-quotes", message, "put the whole value in single quotes"
        )
    here = at(column, column + 1)
    if "mapping values are not allowed" in problem and ": " in line[:column]:
        return Problem(
            here, "needs-quotes", "YAML reads this `:` as the end of a key", "put the whole value in quotes"
        )
    if "mapping values are not allowed" in problem or ("block" in context and column <= len(indent)):
        message = "this line does not line up with those around it"
        hint = "keys of one entry begin in the same column; also look for a missing `:` on the line above"
        return Problem(at(len(indent), len(line)), "bad-indentation", message, hint)
    if "block" in context or "alias" in context or "cannot start any token" in problem:
        return Problem(
            here,
            "needs-quotes",
            "YAML cannot read this as part of the value",
            "put the whole value in quotes",
        )
    if "simple key" in context:
        return Problem(
            at(column, len(line)),
            "yaml-syntax",
            "this line is not `key: value`",
            "a key needs `: `, and the text under a `|` is indented further than its key",
        )
    if "flow" in context and error.context_mark:
        start = error.context_mark.index
        hint = f"YAML {problem} on line {number + 1}; close it, or put text that holds brackets in quotes"
        return Problem(
            Span(source, start, start + 1), "yaml-syntax", "this bracket is not closed properly", hint
        )
    return Problem(
        here,
        "yaml-syntax",
        f"YAML {problem} {error.context or ''}".strip(),
        "look for an unclosed quote or a stray character",
    )
