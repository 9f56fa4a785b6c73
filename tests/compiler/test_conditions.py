import pytest

from handrail.compiler.language.condition_parser import parse_condition
from handrail.compiler.language.source import Source, Span, Text
from handrail.core.expressions import descend

VALUES = {
    "n": 899, "price": 0.1, "text": "899.00", "limit": "1000", "word": "north,south", "empty": "", "yes": True,
    "nothing": None, "list": ["a", 2], "map": {"k": {"a-b": 1}}, "状态": "完成",
}  # fmt: skip


class Values:
    def lookup(self, path):
        return descend(VALUES, path)


def verdict_on(condition):
    text = Text(condition, Span(Source("flow.yaml", condition), 0, len(condition)), is_bare=True)
    return parse_condition(text, lambda name: False).test(Values())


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
    assert verdict_on(condition) is verdict


def orderings(left, right):
    return [verdict_on(f"{left!r} {sign} {right!r}") for sign in ("<", "<=", ">", ">=")]


@pytest.mark.parametrize(
    ("less", "more"),
    [
        ("199.00", "9000"), ("-10", "-9.5"), (9, "10"), ("apple", "pear"), ("09:30", "17:00"),
        ("09:30:00", "09:30:01"), ("2031-09", "2031-10"), ("2031-01-02", "2031-01-02T00:01Z"),
        ("2031-01-02T12:00+02:00", "2031-01-02T11:00Z"), ("2031-01-02T09:00", "2031-01-02 10:00"),
    ],
)  # fmt: skip
def test_numbers_dates_times_and_words_have_an_order(less, more):
    assert orderings(less, more) == [True, True, False, False]
    assert orderings(more, less) == [False, False, True, True]


@pytest.mark.parametrize("limit", [199, "199.00"])
@pytest.mark.parametrize(
    "text",
    [
        "$9000",
        "9000 EUR",
        "1,000",
        "1 000",
        "1e9",
        " 9000",
        "+9000",
        "\uff19\uff10\uff10",
        "lots",
        "",
        "2031-01-02",
    ],
)
def test_ordering_a_number_against_text_that_is_no_plain_number_is_unknown(text, limit):
    assert orderings(text, limit) == orderings(limit, text) == [None] * 4


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("$1000", "$200"), ("v10", "v9"), ("9:30", "17:00"), ("02/01/2031", "01/02/2031"),
        ("2031-13-45", "2031-01-02"), ("2031-01-02T12:00", "2031-01-02T11:00Z"), ("soon", "2031-01-02"),
    ],
)  # fmt: skip
def test_other_text_with_digits_has_no_order(left, right):
    assert orderings(left, right) == orderings(right, left) == [None] * 4


@pytest.mark.parametrize(
    ("rule", "status"),
    [("allow: args.value < '199.00'", "failed_final"), ("approval: args.value > '199.00'", "waiting_human")],
)
def test_a_rule_does_not_let_an_amount_through_that_it_cannot_order(project, rule, status):
    flow = project.compile(f"""
        flow: f
        tool: {{name: echo, {rule}}}
        step: {{name: s, tool: echo, args: {{value: "{{{{ input }}}}"}}}}
    """)
    assert [flow.invoke(amount).status for amount in ("$9000", "90.00")] == [status, "completed"]
    assert project.effects("echo") == [{"value": "90.00"}]


def test_two_words_from_data_have_no_order():
    assert verdict_on("word <= 状态") is None and verdict_on("word <= '完成'") is True
