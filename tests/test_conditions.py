import pytest

from handrail.compiler.language.condition_parser import parse_condition
from handrail.compiler.language.source import Source, Span, Text
from handrail.nodes.scope import descend

VALUES = {
    "n": 899, "price": 0.1, "text": "899.00", "limit": "1000", "word": "north,south", "empty": "", "yes": True,
    "nothing": None, "list": ["a", 2], "map": {"k": {"a-b": 1}}, "状态": "完成",
}  # fmt: skip


class Values:
    def lookup(self, path):
        return descend(VALUES, path)


CASES = {
    True: [
        "n == 899.0", "n > 500 and n <= 899", "text == 899", "text < limit", "price == '0.1'", "not n < 0", "yes",
        "'a' in list", "2 in list", "n not in [1, 2]", "'k' in map", "'sou' in word", "len(list) == 2", "list[-1] == 2",
        "list.0 == 'a'", "map.k.a-b == 1", "nothing == null", "n != null", "状态 == \"完成\"", "yes or missing",
        "false and false or true", "not (yes and false)", "'2031-01-02' < '2031-02-01'", "n > -1", r"'it\'s' != ''",
    ],
    False: ["n != 899", "text > limit", "false and missing", "false and (false or true)", "n in []", "text == '899'"],
    None: [
        "missing", "not missing", "missing == null", "missing != 1", "missing not in list", "yes and missing",
        "false or missing", "n", "not n", "nothing > 1", "word > 1", "word != 1", "yes == 1", "len(n) == 0",
        "list[5] == 1", "n.field == 1", "empty in word", "1 not in [missing]",
    ],
}  # fmt: skip


@pytest.mark.parametrize(
    ("condition", "verdict"), [(text, verdict) for verdict, texts in CASES.items() for text in texts]
)
def test_a_condition_is_true_false_or_unknown(condition, verdict):
    text = Text(condition, Span(Source("flow.yaml", condition), 0, len(condition)), is_bare=True)
    assert parse_condition(text, lambda name: False).test(Values()) is verdict
