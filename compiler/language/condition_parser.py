"""From a condition's text to its tree, with a named message for each usual slip."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from handrail.compiler.language.conditions import (
    Comparison,
    Condition,
    Expr,
    Length,
    ListOf,
    Literal,
    Logic,
    Not,
)
from handrail.compiler.language.paths import PATH, IsTool, read_path
from handrail.compiler.language.source import Text
from handrail.compiler.report import Problem

MAX_LENGTH = 4000
MAX_NESTING = 20
KEYWORDS = ("and", "or", "not", "in", "len")
CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
_TOKEN = re.compile(
    rf"""(?P<number>-?[0-9]{{1,30}}(?:\.[0-9]{{1,30}})?(?![\w.]))
    |(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    |(?P<symbol>not\s+in\b|[=!]=(?!=)|<=|>=|<(?!>)|>|[()\[\],])
    |(?P<word>{PATH.pattern})
    |(?P<stray>[=!]==|=[<>]|<>|&&|\|\||\{{\{{|\$\{{|-?[0-9][\w.]*|\S)""",
    re.VERBOSE,
)
_INSTEAD = {
    "=": "==", "===": "==", "!==": "!=", "<>": "!=", "=>": ">=", "=<": "<=", "&&": "and", "&": "and",
    "||": "or", "|": "or", "!": "not", "“": '"', "”": '"', "‘": "'", "’": "'", "「": '"', "」": '"',
    "。": ".", "、": ",", "【": "[", "】": "]", "≥": ">=", "≤": "<=", "≠": "!=",
    "AND": "and", "OR": "or", "NOT": "not", "IN": "in", "is": "==", "equals": "==", "contains": "in",
}  # fmt: skip


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def parse_condition(text: Text, is_tool: IsTool) -> Condition:
    if len(text) > MAX_LENGTH:
        raise Problem(
            text, "too-large", f"a condition may have {MAX_LENGTH} characters", "move the logic into a tool"
        )
    return Condition(" ".join(text.split()), _Parser(text, is_tool).parse())


class _Parser:
    def __init__(self, text: Text, is_tool: IsTool) -> None:
        self._text, self._is_tool, self._position, self._depth = text, is_tool, 0, 0
        self._tokens = [
            _Token(str(found.lastgroup), found[0], *found.span()) for found in _TOKEN.finditer(text)
        ]
        self._tokens.append(_Token("end", "", len(text.rstrip()), len(text.rstrip())))

    def parse(self) -> Expr:
        for token in self._tokens:
            if token.kind == "stray":
                raise self._problem(token, *_explain_stray(token.text))
        root = self._either()
        self._expect("", "an operator")
        return root

    @property
    def _next(self) -> _Token:
        return self._tokens[self._position]

    @property
    def _end(self) -> int:
        return self._tokens[self._position - 1].end

    def _take(self, *texts: str) -> str | None:
        text = " ".join(self._next.text.split())
        if text in texts:
            self._position += 1
            return text
        return None

    def _expect(self, text: str, what: str) -> None:
        if self._take(text) is None:
            raise self._unexpected(what)

    def _unexpected(self, what: str) -> Problem:
        token = self._next
        if token.kind == "end":
            return self._problem(token, f"the condition ends where {what} is needed", "complete it")
        hint = "compare with == != < <= > >= in, and combine with and, or, not"
        if token.text in _INSTEAD:
            hint = f"write `{_INSTEAD[token.text]}`"
        elif token.text in _COMPARISONS and what == "an operator":
            return self._problem(
                token, "comparisons cannot be chained", "compare two values at a time, with `and`"
            )
        elif token.kind == "word" and self._tokens[self._position - 1].kind == "word":
            hint = f"text needs quotes; or else {hint}"
        elif token.text == "(" and self._position:
            hint = "len() is the only function"
        return self._problem(token, f"{what} is missing before '{token.text}'", hint)

    def _problem(self, token: _Token, message: str, hint: str) -> Problem:
        return Problem(self._text.part(token.start, token.end), "bad-condition", message, hint)

    def _nested(self, parse: Callable[[], Expr]) -> Expr:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Problem(
                self._text,
                "too-large",
                f"the condition is nested more than {MAX_NESTING} deep",
                "simplify it",
            )
        expr = parse()
        self._depth -= 1
        return expr

    def _either(self) -> Expr:
        return self._chain("or", lambda: self._chain("and", self._negation))

    def _chain(self, operator: str, operand: Callable[[], Expr]) -> Expr:
        start, operands = self._next.start, [operand()]
        while self._take(operator):
            operands.append(operand())
        return Logic(self._text, start, self._end, operator, tuple(operands)) if operands[1:] else operands[0]

    def _negation(self) -> Expr:
        start = self._next.start
        if self._take("not"):
            operand = self._nested(self._negation)
            return Not(self._text, start, self._end, operand)
        left = self._operand()
        if operator := self._take(*_COMPARISONS):
            right = self._operand()
            return Comparison(self._text, start, self._end, left, operator, right)
        return left

    def _operand(self) -> Expr:
        token, text = self._next, self._text
        if self._take("("):
            inner = self._nested(self._either)
            self._expect(")", "`)`")
            return inner
        if self._take("len"):
            self._expect("(", "`(`")
            inner = self._nested(self._operand)
            self._expect(")", "`)`")
            return Length(text, token.start, self._end, inner)
        if self._take("["):
            items = []
            while not self._take("]"):
                items.append(self._nested(self._operand))
                if self._next.text != "]":
                    self._expect(",", "`,` or `]`")
            return ListOf(text, token.start, self._end, tuple(items))
        if token.kind in ("symbol", "end") or token.text in (*KEYWORDS, "NOT"):
            raise self._unexpected("a value")
        self._position += 1
        if token.kind == "word" and token.text not in CONSTANTS:
            return read_path(text, token.start, token.end, self._is_tool)
        return Literal(text, token.start, token.end, _constant(token))


def _constant(token: _Token) -> object:
    if token.kind == "string":
        return re.sub(r"""\\(["'\\])""", r"\1", token.text[1:-1])
    if token.kind == "number":
        return float(token.text) if "." in token.text else int(token.text)
    return CONSTANTS[token.text]


def _explain_stray(stray: str) -> tuple[str, str]:
    if not stray.isascii() and len(stray) == 1:
        plain = unicodedata.normalize("NFKC", stray)
        kind = (
            "a curly quote"
            if stray in "“”‘’"
            else "full-width punctuation"
            if unicodedata.east_asian_width(stray) in "WF"
            else "not ASCII"
        )
        instead = _INSTEAD.get(stray) or (plain if plain.isascii() else None)
        message = f"'{stray}' is {kind} ({unicodedata.name(stray, 'unnamed')})"
        return message, f"write `{instead}`" if instead else "remove it, or put it inside quotes"
    if stray in _INSTEAD:
        return f"'{stray}' is not an operator", f"write `{_INSTEAD[stray]}`"
    if stray in ('"', "'"):
        return "this quote is never closed", f"add the closing {stray}"
    if stray in ("{{", "${"):
        return f"a condition takes no '{stray}'", "write the path by itself"
    if stray in "+-*/%":
        return "conditions have no arithmetic", "have a tool or an agent work the value out"
    if stray.removeprefix("-")[0].isdigit():
        return f"'{stray}' is not a number", "write plain digits, or put text in quotes"
    return f"'{stray}' means nothing in a condition", "remove it, or put it inside quotes"
