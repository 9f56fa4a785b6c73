"""Arguments, results, sources, versions and groups."""

import enum
import functools
import json
from collections import Counter
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolCallId, Tool, ToolException
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel
from support.project import call, say, together

from handrail import FlowError, tool


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str


def test_arguments_arrive_as_the_types_that_the_function_asks_for(project):
    seen = []

    @tool(risk="write_reversible", approval="args.price > 500")
    def ship(speed: Speed, day: date, price: Decimal, to: list[Address], schema: int = 1, _id: str = "x"):
        seen.append((speed, day, price, to, schema, _id))
        return {"day": day, "price": price, "to": to, "tags": {"b", "a"}}

    project.script(
        "clerk",
        call("ship", speed="fast", day="2031-02-03", price=19.99, to=[{"city": "Oslo"}], schema="2"),
        say(),
    )
    project.one_agent("ship", tools=[ship]).invoke("go")
    assert seen == [(Speed.FAST, date(2031, 2, 3), Decimal("19.99"), [Address(city="Oslo")], 2, "x")]
    assert json.loads(project.told()[0])["data"] == {
        "day": "2031-02-03",
        "price": 19.99,
        "to": [{"city": "Oslo"}],
        "tags": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ('{"order_id": "A"}', "amount: field required"),
        ('{"order_id": "A", "amount": "lots"}', "amount: input should be a valid number"),
        ('{"order_id": "A", "amount": true}', "not true or false"),
        ('{"order_id": "A", "amount": "nan"}', "not a finite number"),
        ('{"order_id": "A", "amount": NaN}', "not a JSON number"),
        ('{"order_id": "A", "amount": 1e999}', "not a finite number"),
        ('{"order_id": "A", "amount": 1, "amount": 900}', "appears twice"),
        (
            '{"order_id": "A", "amount": 1, "force": 1}',
            "force: unknown name (known: order_id, amount, currency)",
        ),
        ("[1]", "must be a JSON object"),
        ("[" * 5000 + "]" * 5000, "nested more than 100 deep"),
    ],
)
def test_bad_arguments_come_back_as_one_sentence_a_bounded_number_of_times(project, arguments, told):
    project.script("clerk", {"calls": [{"payment.refund": arguments}]})
    run = project.one_agent().invoke("go")
    error = json.loads(project.told()[0])["error"]
    assert told in error and "\n" not in error and len(error) < 200
    assert (run.status, run.usage.model_calls, project.paid()) == (
        "failed_final",
        4,
        [],
    ) and told in run.error


def test_a_tool_can_be_described_by_json_schema(project):
    schema = {
        "properties": {"to": {"$ref": "#/$defs/place"}},
        "required": ["to"],
        "$defs": {"place": {"enum": ["Oslo"]}},
    }
    send = tool("send", risk="read_only", parameters=schema)(lambda **arguments: arguments)
    project.script("clerk", together(call("send", to="Rome"), call("send", to="Oslo")), say())
    project.one_agent("send", tools=[send]).invoke("go")
    assert "'Rome' is not one of" in project.told()[0] and json.loads(project.told()[1])["data"] == {
        "to": "Oslo"
    }


def test_every_kind_of_callable_can_be_a_tool(project):
    @langchain_tool
    def lc_sync(n: int) -> int:
        """Sync."""
        return n

    @langchain_tool
    async def lc_async(n: int) -> int:
        """Async."""
        raise ToolException(f"not {n}")

    lc_async.handle_tool_error = True

    async def inner(n: int, extra: int = 0):
        return n + extra

    class Service:
        @tool("method", risk="read_only")
        def method(self, n: int):
            return n

    wrapped = functools.wraps(inner)(lambda **arguments: inner(**arguments))
    reads = tool(risk="read_only")
    tools = [
        lc_sync,
        reads(lc_async),
        Service().method,
        reads(wrapped),
        tool("part", risk="read_only")(functools.partial(inner, extra=1)),
    ]
    names = ["lc_sync", "lc_async", "method", "inner", "part"]
    project.script("clerk", together(*(call(name, n="1") for name in names)), say())
    project.one_agent(", ".join(names), "tool: {name: lc_sync, risk: read_only}", tools=tools).invoke("go")
    assert [json.loads(told)["data"] or json.loads(told)["error"] for told in project.told()] == [
        1,
        "not 1",
        1,
        1,
        2,
    ]


def test_renaming_a_decorated_function_keeps_its_rules(project):
    project.script("clerk", call("pay", order_id="B", amount=100), call("pay", order_id="B", amount=899))
    run = project.one_agent("pay", 'tool: {name: pay, python: "tools.py:refund"}').invoke("go")
    assert (project.paid(), run.pending[0].tool) == ([100], "pay")


def test_wire_names_are_legal_and_distinct(project):
    names = ["a.b", "a_b", "退款", "查询", "x" * 70 + ".one", "x" * 70 + ".two", "final_answer"]
    tools = [tool(name, risk="read_only")(lambda name=name: name) for name in names]
    project.script(
        "clerk",
        lambda request: together(*(call(t["function"]["name"]) for t in request["tools"][:-1])),
        say('{"n": 1}'),
    )
    flow = project.compile(
        f"{{flow: f, agent: {{name: a, system: clerk, output: {{n: number}}, tools: [{', '.join(names)}]}}}}",
        tools=tools,
    )
    assert flow.invoke("go").output == {"n": 1}
    assert [json.loads(told)["data"] for told in project.told()] == names and project.offered()[1] == "a_b"


@pytest.mark.parametrize(
    ("rules", "shown", "hidden"),
    [
        ({}, "first 20000 of 5", "TAIL"),
        ({"max_chars": 60}, "[Cut: these are the first 60 of", "TAIL"),
        ({"fields": ["rows.id", "total"]}, '{"rows":[{"id":1}],"total":7}', "xxx"),
        ({"summarize": lambda data: f"{len(data['rows'])} row"}, '"data":"1 row"', "xxx"),
        ({"summarize": lambda data: 1 / 0}, "could not be summarised", "xxx"),
    ],
)
def test_a_big_result_is_narrowed_for_the_model_but_not_for_conditions(project, rules, shown, hidden):
    report = tool("report", risk="read_only", **rules)(
        lambda: {"rows": [{"id": 1, "blob": "x" * 5_000_000}], "total": 7, "end": "TAIL"}
    )
    project.script("clerk", call("report"), say())
    more = (
        'step: {name: s, tool: echo}\nroute: {from: clerk, to: s, condition: calls.report.data.end == "TAIL"}'
    )
    assert "s" in project.one_agent("report", more, tools=[report]).invoke("go").results
    assert shown in project.told()[0] and hidden not in project.told()[0]


def test_a_steps_result_is_narrowed_for_later_agents_too(project):
    person = tool("person", risk="read_only", fields="name")(lambda: {"name": "Ana", "card": "4111"})
    project.script("clerk", say())
    more = "start: s\ninput: {ids: 'any[]'}\nstep: {name: s, tool: person, for_each: input.ids}\nroute: {from: s, to: clerk}"
    assert (
        project.one_agent("echo", more, tools=[person]).invoke({"ids": [1, 2]}).results["s"][0]["card"]
        == "4111"
    )
    assert "Ana" in str(project.model.requests) and "4111" not in str(project.model.requests)


def versions(rollout, **rules):
    return [
        tool("pay@1", risk="write_irreversible", default=True, **rules)(lambda order_id="A": 1),
        tool("pay@2", risk="write_irreversible", rollout=rollout, **rules)(lambda order_id="A": 2),
    ]


def test_a_rollout_is_stable_per_user_and_only_grows(project):
    def chosen(rollout, name="pay"):
        flow = project.compile(
            f"{{flow: f, step: {{name: s, tool: {name}}}}}", tools=versions(rollout, approval=False)
        )
        return [flow.invoke("go", user=f"u{n}").output for n in range(100)]

    at_30 = chosen(30)
    assert 18 <= Counter(at_30)[2] <= 42 and chosen(30) == at_30
    assert all(wider >= narrower for wider, narrower in zip(chosen(60), at_30, strict=True))
    assert set(chosen(0)) == {1} and set(chosen(0, "pay@2")) == {2}


def test_a_version_is_fixed_for_a_run_and_shares_rules_and_business_keys_with_the_others(project):
    text = "{flow: f, tool: {name: pay, once_per: order_id}, step: {name: s, tool: pay}}"
    request = project.compile(text, tools=versions(0)).invoke("go").pending[0]
    rolled_out = project.compile(tools=versions(100))
    assert rolled_out.decide(request.id, "approve").output == 1
    assert "already taken" in rolled_out.invoke("go").error


def test_of_100_tools_an_agent_is_shown_those_that_fit_and_can_reach_the_rest(project):
    areas = ["billing", "stock", *(f"area{letter}" for letter in "abcdefgh")]
    tools = [tool(f"{area}.t{n}", risk="read_only")(lambda: "ran") for area in areas for n in range(10)]
    groups = [{"name": area, "description": f"All of {area}.", "tools": f"{area}.*"} for area in areas]
    groups[0]["keywords"] = ["invoice", "发票"]
    flow = project.one_agent(
        ", ".join(["echo", *(f"{area}.*" for area in areas)]), f"group: {json.dumps(groups)}", tools=tools
    )
    project.script("clerk", call("open_tool_group", group="stock"), call("stock.t3"), say())
    for request in ("Where are my Invoices?", "我的发票呢"):
        flow.invoke(request)
        assert project.offered(-3) == ["echo", *(f"billing_t{n}" for n in range(10)), "open_tool_group"]
        assert len(project.offered()) == 22 and "ran" in project.told()[1]


def test_the_tools_command_lists_source_risk_and_rules(project):
    project.example("refund")
    listed = {entry["name"]: entry for entry in project.json("tools", "flow.yaml")["tools"]}
    assert (listed["parcel.track"]["source"], listed["parcel.track"]["risk"]) == (
        "mcp carrier/track",
        "read_only",
    )
    assert listed["payment.refund"]["rules"]["once_per"] == ["order_id"] and listed["payment.refund"][
        "used_by"
    ] == ["cashier"]
    assert "approval: args.amount > 500" in project.cli("tools", "flow.yaml").stdout


def test_a_one_text_langchain_tool_works_and_one_that_needs_injection_is_refused(project):
    @langchain_tool
    def needy(call_id: Annotated[str, InjectedToolCallId]):
        """Needs ToolNode."""

    reads = tool(risk="read_only")
    project.script("clerk", call("old", tool_input="x"), say())
    project.one_agent("old", tools=[reads(Tool(name="old", func=str.upper, description="Old."))]).invoke("go")
    assert json.loads(project.told()[0])["data"] == "X"
    with pytest.raises(FlowError, match="inject 'call_id'"):
        project.one_agent("needy", tools=[reads(needy)])
