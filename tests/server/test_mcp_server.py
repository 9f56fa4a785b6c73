"""`handrail mcp`, with the official client."""

import os
from contextlib import asynccontextmanager

import httpx
import pytest
from mcp import ClientSession, McpError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from support.project import HANDRAIL, wait_until
from support.serving import Server, serve


@asynccontextmanager
async def over_stdio(*options):
    command = StdioServerParameters(
        command=HANDRAIL[0], args=[*HANDRAIL[1:], "mcp", "flow.yaml", *options], env=dict(os.environ)
    )
    async with stdio_client(command) as streams, ClientSession(*streams) as session:
        await session.initialize()
        yield session


def refunds(project):
    return [cents for (cents,) in project.query("SELECT cents FROM refunds", project.folder / "shop.db")]


async def test_tools_pass_the_gate_and_a_call_that_needs_approval_says_so(project):
    project.example("refund")
    async with over_stdio("--user", "ana", "--permission", "payment:refund") as session:
        hints = {
            tool.name: (tool.annotations.readOnlyHint, tool.annotations.destructiveHint)
            for tool in (await session.list_tools()).tools
        }
        assert hints == {
            "order_lookup": (True, False), "parcel_track": (True, False), "ticket_close": (False, False),
            "payment_refund": (False, True), "customer_notify": (False, True), "after-sales": (False, True),
        }  # fmt: skip

        async def call(name, **arguments):
            result = await session.call_tool(name, arguments)
            assert result.isError != result.structuredContent["success"]
            return result.structuredContent

        assert (
            "has not been looked up" in (await call("payment_refund", order_id="A-1002", amount=899))["error"]
        )
        assert (await call("order_lookup", order_id="A-1002"))["data"]["total"] == 899
        first, again = [await call("payment_refund", order_id="A-1002", amount=899) for _ in "12"]
        assert first == again and "It did not run" in first["error"] and refunds(project) == []
        assert (
            "is waiting for approval"
            in (await call("payment_refund", order_id="A-1002", amount=499))["error"]
        )
        project.cli("decide", first["pending"][0]["id"], "edit", "--value", '{"amount": 800}', expect=3)
        assert (await call("payment_refund", order_id="A-1002", amount=899))["data"]["amount"] == 800
        assert "already been made" in (await call("payment_refund", order_id="A-1002", amount=800))["note"]
        assert "wrong" in (await call("order_lookup", order="A"))["error"]
        assert "no tool named" in (await call("nothing"))["error"]
        assert (await call("after-sales", input="A-1003"))["data"]["verdict"] == "no_refund"
    assert refunds(project) == [80000]
    assert project.query("SELECT user_id, status FROM runs") == [("ana", "failed_final")]  # 499 was left open


async def test_the_flow_as_a_tool_waits_for_approval_and_goes_on(project):
    project.example("refund")
    async with over_stdio("--permission", "payment:refund") as session:
        waiting = (await session.call_tool("after-sales", {"input": "A-1002"})).structuredContent
        assert (waiting["pending"][0]["tool"], refunds(project)) == ("payment.refund", [])
        project.compile().decide(waiting["pending"][0]["id"], "approve")
        for _ in "12":
            assert (
                "espresso"
                in (await session.call_tool("after-sales", {"input": "A-1002"})).structuredContent["data"]
            )
    assert refunds(project) == [89900]


async def test_a_write_behind_a_review_needs_approval_and_prints_do_not_break_the_protocol(project):
    project.write(
        "noisy.py", "print('loaded')\ndef look():\n    print('looking')\n    return {'open': 1, 'secret': 2}"
    )
    project.compile("""
        flow: test
        start: look
        tool: {name: look, python: "noisy.py:look", risk: read_only, fields: [open]}
        step: [{name: look, tool: look}, {name: flag, tool: flag.set, args: {"on": true}}]
        review: {name: boss, ask: "May I?"}
        route: [{from: look, to: boss}, {from: boss, to: flag, condition: boss.result.decision == "approve"}]
    """)
    async with over_stdio() as session:
        assert [tool.name for tool in (await session.list_tools()).tools] == ["look", "test", "flag_set"]
        assert "secret" not in str(await session.call_tool("look", {}))
        assert (await session.call_tool("flag_set", {"on": True})).structuredContent["pending"]
    assert project.effects() == []


async def test_over_http_each_session_is_one_run_of_its_tokens_user(project):
    project.one_agent(more="tool: {name: payment.refund, permission: pay}")
    server = Server(project, ["mcp", "flow.yaml", "--http"], {"acme/ana": ["pay"], "bo": []})
    assert httpx.post(f"{server.url}/mcp", json={}).status_code == 401
    for user, offered in [("acme/ana", 3), ("bo", 2), ("acme/ana", 3)]:
        async with (
            httpx.AsyncClient(headers=server.headers(user)) as http,
            streamable_http_client(f"{server.url}/mcp", http_client=http) as (read, write, session_id),
            ClientSession(read, write) as session,
        ):
            await session.initialize()
            assert len((await session.list_tools()).tools) == offered
            assert server.client().delete("/mcp", headers={"mcp-session-id": session_id()}).status_code == 404
            for _ in "12":
                await session.call_tool("payment_refund", {"order_id": "A", "amount": 5})
    assert project.paid() == [5, 5]
    wait_until(
        lambda: (
            project.query("SELECT tenant, user_id, status FROM runs") == [("acme", "ana", "completed")] * 2
        )
    )


async def test_the_write_of_a_session_that_was_killed_reaches_the_inbox(project):
    project.monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "1")
    project.write(
        "tools.py",
        """
        import os
        from handrail import tool

        @tool(risk="write_reversible", timeout="1s")
        def pay():
            os._exit(1)
        """,
    )
    project.write("flow.yaml", "{flow: f, step: {name: s, tool: pay}}")
    async with over_stdio() as session:
        with pytest.raises(McpError):
            await session.call_tool("pay", {})
    client = serve(project).client()
    (request,) = wait_until(lambda: client.get("/api/requests").json()["requests"], 20)
    assert (request["kind"], request["tool"]) == ("outcome_unknown", "pay")
