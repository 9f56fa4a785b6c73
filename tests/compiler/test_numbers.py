"""No amount is rounded on its way to a tool."""

import json
import subprocess
from decimal import Decimal

import pytest
from support.project import HANDRAIL, say

import handrail
from handrail.core.data import RESULT_DECODER, TooManyDigits, from_json

LONG = "1.123456789012345678"
TOOLS = """
    from decimal import Decimal
    from handrail import tool

    @tool(risk="write_irreversible")
    def pay(amount: Decimal):
        return str(amount)
"""


@pytest.mark.parametrize("text", ["199.90", "0.10000000000000001", "1e3", "-0.0e5", "0.30000000000000004"])
def test_what_a_float_holds_is_a_number(text):
    assert from_json(text) == from_json(text, RESULT_DECODER) == json.loads(text)


@pytest.mark.parametrize("text", [LONG, "1234567890123456.78", "1e-400", "1e-99999999999999999999"])
def test_what_it_does_not_is_refused_or_in_a_result_kept_as_text(text):
    with pytest.raises(TooManyDigits):
        from_json(text)
    assert from_json(text, RESULT_DECODER) == text


def test_a_model_is_told_to_quote_it(project):
    paid = []

    @handrail.tool(risk="write_reversible", allow="args.amount < 2")
    def pay(amount: Decimal):
        paid.append(amount)

    turns = ({"calls": [{"pay": f'{{"amount": {amount}}}'}]} for amount in (LONG, f'"{LONG}"'))
    project.script("clerk", *turns, say())
    assert project.one_agent("pay", tools=[pay]).invoke("go").status == "completed"
    assert paid == [Decimal(LONG)] and "put it in quotes" in project.told()[0]


def test_neither_an_input_nor_an_edit_is_rounded(project):
    project.write("tools.py", TOOLS)
    project.write(
        "flow.yaml",
        "{flow: f, input: {amount: number}, step: {name: s, tool: pay, args: {amount: '{{ input.amount }}'}}}",
    )
    bare, quoted = f'{{"amount": {LONG}}}', f'{{"amount": "{LONG}"}}'
    assert "more digits" in project.cli("run", "flow.yaml", bare, expect=2).stderr
    assert "not of type 'number'" in project.cli("run", "flow.yaml", quoted, expect=2).stderr
    (request,) = project.json("run", "flow.yaml", '{"amount": 1}', expect=3)["pending"]
    assert "more digits" in project.cli("decide", request["id"], "edit", "--value", bare, expect=2).stderr
    assert project.json("decide", request["id"], "edit", "--value", quoted)["output"] == LONG


@pytest.mark.parametrize("amount", [LONG, str(2**64 + 1)])
def test_a_text_field_carries_it_to_a_step_and_past_an_approval(project, amount):
    project.write("tools.py", TOOLS)
    text = (
        "{flow: f, input: {amount: string}, step: {name: s, tool: pay, args: {amount: '{{ input.amount }}'}}}"
    )
    flow = project.compile(text)
    (request,) = flow.invoke({"amount": amount}).pending
    assert str(request.args["amount"]) == amount
    assert flow.decide(request.id, "approve").output == amount


@pytest.mark.parametrize("amount", [f'"{LONG}"', str(2**53 + 1)])
def test_a_float_parameter_refuses_what_it_would_round(project, amount):
    turns = (
        {"calls": [{"payment.refund": f'{{"order_id": "A", "amount": {each}}}'}]}
        for each in (amount, '"1.10"')
    )
    project.script("clerk", *turns, say())
    assert project.one_agent().invoke("go").status == "completed"
    assert project.paid() == [1.1] and "more digits" in project.told()[0]


def test_an_mcp_servers_structured_result_keeps_every_digit(project):
    project.write(
        "rates.py",
        f"""
        from mcp.server.fastmcp import FastMCP
        from mcp.types import CallToolResult, TextContent

        server = FastMCP("rates", log_level="ERROR")

        @server.tool()
        def rate() -> CallToolResult:
            text = TextContent(type="text", text='{{"rate": {LONG}}}')
            return CallToolResult(content=[text], structuredContent={{"rate": {LONG}}})

        server.run()
        """,
    )
    flow = project.compile("""
        flow: f
        mcp: {name: rates, command: python, args: [rates.py]}
        tool: {name: rate, mcp: rates/rate, risk: read_only}
        step: {name: s, tool: rate}
    """)
    assert flow.invoke("go").output == {"rate": LONG}


def test_a_call_over_stdio_is_not_rounded(project):
    project.write("tools.py", TOOLS.replace("write_irreversible", "write_reversible"))
    project.write("flow.yaml", "{flow: f, step: {name: s, tool: pay, args: {amount: 1}}}")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "pay", "arguments": {"amount": "AMOUNT"}}},
    ]
    command = [*HANDRAIL, "mcp", "flow.yaml"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for message in messages:
            print(
                json.dumps(message | {"jsonrpc": "2.0"}).replace('"AMOUNT"', LONG),
                file=server.stdin,
                flush=True,
            )
        answers = [json.loads(server.stdout.readline()) for _ in range(2)]
    assert answers[1]["result"]["structuredContent"]["data"] == LONG


def test_a_text_field_does_not_fit_a_float(project):
    project.write("tools.py", TOOLS.replace("amount: Decimal", "amount: float"))
    text = (
        "{flow: f, input: {amount: string}, step: {name: s, tool: pay, args: {amount: '{{ input.amount }}'}}}"
    )
    with pytest.raises(handrail.FlowError, match="type-mismatch"):
        project.compile(text)
