"""Each way into a flow, behind the same two methods: `start` a run, and `decide` its request."""

import json
import logging
import signal
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx
from anyio.from_thread import start_blocking_portal
from langchain_core.messages import AIMessage
from langgraph.types import Command
from langserve import RemoteRunnable
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from typer.testing import CliRunner

import handrail
from handrail.cli.app import app
from support.agents import tool_graph
from support.project import HANDRAIL, wait_until
from support.serving import Server, serve, settled
from support.studio import dev_server


class Person(NamedTuple):
    tenant: str
    user: str
    permissions: tuple[str, ...] = ()

    @property
    def key(self):
        return f"{self.tenant}/{self.user}"


class Outcome(NamedTuple):
    """Where a run has come to rest."""

    pending: list[dict]
    error: str | None
    handle: Any = None
    """What its way in needs to go on with it."""

    @classmethod
    def of(cls, run):
        run = run if isinstance(run, dict) else run.as_data()
        assert run["pending"] or run["error"] or run["status"] == "completed", run
        return cls(run["pending"], run["error"])


class Refused(Exception):
    """A decision was not taken."""


def body_of(response):
    if response.status_code in (403, 404):
        raise Refused(response.json()["error"])
    assert response.is_success, response.text
    return response.json()


@asynccontextmanager
async def mcp_session(server, user):
    async with (
        httpx.AsyncClient(headers=server.headers(user), verify=False, timeout=60) as http,
        streamable_http_client(f"{server.url}/mcp", http_client=http) as (read, write, session_id),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        session.id = session_id()
        yield session


def command(*arguments):
    """The real app in this process, which saves the seconds of a start. Returns what `--json` prints."""
    on_sigterm = signal.getsignal(signal.SIGTERM)
    levels = {log: log.level for log in map(logging.getLogger, ("handrail", "mcp", "psycopg"))}
    try:
        done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
        for log, level in levels.items():
            log.setLevel(level)
    return json.loads(done.stdout)


class WayIn:
    """It serves the project's flow.yaml to `people`. A cell says which part of that flow to run."""

    database = "sqlite"
    at_once = 4
    """How many cells may be tried at a time."""
    takes_deciders_tenant = True

    def __init__(self, project, people):
        self.project, self.people, self.flow = project, people, project.compile()
        self.users = {person.key: person.permissions for person in people}
        self.open()

    def open(self):
        pass

    def acts_as(self, person):
        """Whose run it is when this person starts one."""
        return person

    def start(self, cell, given, person):
        raise NotImplementedError

    def decide(self, waiting, request, decision, person):
        """Answer `request` from where `waiting` waits, and go on. Raises Refused."""
        raise NotImplementedError

    def decide_from_python(self, request, decision, person):
        who = {"by": person.user, "tenant": person.tenant, "permissions": person.permissions}
        try:
            return self.flow.decide(request["id"], decision, **who)
        except (handrail.PermissionDeniedError, handrail.NotFoundError) as error:
            raise Refused(str(error)) from None


class Python(WayIn):
    def start(self, cell, given, person):
        return Outcome.of(self.flow.invoke(given, **person._asdict()))

    def decide(self, waiting, request, decision, person):
        return Outcome.of(self.decide_from_python(request, decision, person))


class Graph(WayIn):
    """Runs are anonymous. An answer names who decides, but brings no permissions: those need `flow.decide`."""

    takes_deciders_tenant = False  # an answer comes from within the run's own thread

    def open(self):
        self.graph = self.flow.graph

    def acts_as(self, person):
        return Person("default", "anonymous")

    def start(self, cell, given, person):
        return self.advance(str(uuid.uuid4()), given={"input": given})

    def decide(self, waiting, request, decision, person):
        if request["approvers"] and set(request["approvers"]) <= set(person.permissions):
            self.flow.decide(request["id"], decision, by=person.user, permissions=person.permissions)
            return self.advance(waiting.handle)
        answer = {"request_id": request["id"], "decision": decision, "by": person.user}
        return self.advance(waiting.handle, answer=answer)

    def advance(self, thread, given=None, answer=None):
        config = {"configurable": {"thread_id": thread}}
        try:
            state = self.graph.invoke(Command(resume=answer) if answer else given, config)
        except handrail.RunError as error:
            return Outcome([], str(error))
        return self.outcome([each.value for each in state.get("__interrupt__", ())], thread)

    def outcome(self, interrupts, handle):
        for shown in interrupts:
            if shown["error"]:
                raise Refused(shown["error"])
        return Outcome([request for shown in interrupts for request in shown["pending"]], None, handle)


class Studio(Graph):
    """A Studio graph has one identity, so one `langgraph dev` serves a graph for each person."""

    at_once = 16  # the server looks at its queue only now and then

    def open(self):
        self.names = {person: f"graph_{n}" for n, person in enumerate(self.people)}
        graphs = (
            f"{name} = handrail.studio_graph(flow, **{person._asdict()})\n"
            for person, name in self.names.items()
        )
        self.project.write(
            "graphs.py", "import handrail\nflow = handrail.compile('flow.yaml')\n" + "".join(graphs)
        )
        served = {name: f"./graphs.py:{name}" for name in self.names.values()}
        self.project.write("langgraph.json", json.dumps({"dependencies": ["."], "graphs": served}))
        options = "--no-reload", "--n-jobs-per-worker", str(self.at_once)
        self.client, _ = dev_server(self.project, sys.executable, "-m", "langgraph_cli", "dev", *options)

    def acts_as(self, person):
        return person

    def start(self, cell, given, person):
        return self.advance((self.client.threads.create()["thread_id"], self.names[person]), {"input": given})

    def advance(self, handle, given=None, answer=None):
        resume = answer and {"resume": answer}
        state = self.client.runs.wait(*handle, input=given, command=resume, raise_error=False)
        if "__error__" in state:  # the server keeps the cause to itself
            run = self.flow.get(self.client.threads.get_state(handle[0])["values"]["run_id"])
            return Outcome([], run.error or str(state))
        return self.outcome([each["value"] for each in state.get("__interrupt__", ())], handle)


class Gate(Graph):
    """The write itself, from a graph of the app's own. Whoever answers its interrupt is signed in."""

    def open(self):
        gate = self.project.enter_context(handrail.gate("flow.yaml"))
        self.graph = tool_graph(gate.tools)

    def acts_as(self, person):
        return person

    def start(self, cell, given, person):
        graph, name, args = self.graph, cell.tool, {"order_id": given["orders"][0], "amount": given["amount"]}
        if cell.is_in_a_sub_flow:  # it is reached through a composite tool
            whole = {"name": "whole", "flow": cell.own_flow, "risk": "write_reversible"}
            rules = self.project.write(f"{uuid.uuid4()}.yaml", json.dumps({"flow": cell.name, "tool": whole}))
            graph, name, args = (
                tool_graph(self.project.enter_context(handrail.gate(rules)).tools),
                "whole",
                given,
            )
        turn = AIMessage("", tool_calls=[{"name": name, "args": args, "id": "1"}])
        return self.advance((graph, str(uuid.uuid4())), person, {"messages": [("user", "pay"), turn]})

    def decide(self, waiting, request, decision, person):
        answer = {"request_id": request["id"], "decision": decision, "by": person.user}
        return self.advance(waiting.handle, person, Command(resume=answer))

    def advance(self, handle, person, given):
        graph, thread = handle
        state = graph.invoke(
            given, {"configurable": {"thread_id": thread, "identity": handrail.Identity(*person)}}
        )
        if "__interrupt__" in state:
            return self.outcome([each.value for each in state["__interrupt__"]], handle)
        return Outcome([], json.loads(state["messages"][-1].content)["error"])


class CommandLine(WayIn):
    at_once = 1  # it takes over standard output
    in_real_processes = ("permission_directly", "approver_in_a_sub_flow")

    def start(self, cell, given, person):
        arguments = "run", cell.own_flow, json.dumps(given), "--user", person.user
        return Outcome.of(self.run(cell, person, *arguments))._replace(handle=cell)

    def decide(self, waiting, request, decision, person):
        run = self.run(waiting.handle, person, "decide", request["id"], decision, "--by", person.user)
        if run["status"] is None:
            raise Refused(run["error"])
        return Outcome.of(run)

    def run(self, cell, person, *arguments):
        arguments += ("--tenant", person.tenant, *(f"--permission={each}" for each in person.permissions))
        if cell.name not in self.in_real_processes:
            return command(*arguments)
        return json.loads(subprocess.run([*HANDRAIL, *arguments, "--json"], capture_output=True).stdout)


class TaskApi(WayIn):
    def open(self):
        self.server = serve(self.project, users=self.users)
        self.clients = {person: self.server.client(person.key) for person in self.people}

    def start(self, cell, given, person):
        return self.post(person, "/api/runs", flow=self.flow.name, input=given)

    def decide(self, waiting, request, decision, person):
        return self.post(person, f"/api/requests/{request['id']}/decision", decision=decision)

    def post(self, person, path, **body):
        client = self.clients[person]
        return Outcome.of(settled(client, body_of(client.post(path, json=body))["run_id"]))


class LangServe(WayIn):
    def open(self):
        server = serve(self.project, users=self.users)
        url = f"{server.url}/{self.flow.name}"
        self.remotes = {
            person: RemoteRunnable(url, headers=server.headers(person.key), verify=False, timeout=60)
            for person in self.people
        }

    def start(self, cell, given, person):
        return Outcome.of(self.remotes[person].invoke({"input": given}))

    def decide(self, waiting, request, decision, person):
        try:
            answer = {"request_id": request["id"], "decision": decision}
            return Outcome.of(self.remotes[person].invoke(answer))
        except httpx.HTTPStatusError as error:
            return body_of(error.response)


class McpFlow(WayIn):
    """The flow as one tool, with a session for each run. MCP takes no decisions: the same call again goes on."""

    def open(self):
        self.server = Server(self.project, ["mcp", "flow.yaml", "--http"], self.users)
        self.portal = self.project.enter_context(start_blocking_portal())

    def start(self, cell, given, person):
        opening = self.portal.wrap_async_context_manager(mcp_session(self.server, person.key))
        session = self.project.enter_context(opening)
        return self.call(session, *self.tool_call(session, cell, given))

    def tool_call(self, session, cell, given):
        return self.flow.name, given

    def decide(self, waiting, request, decision, person):
        self.decide_from_python(request, decision, person)
        return self.call(*waiting.handle)

    def call(self, session, *call):
        result = self.portal.call(session.call_tool, *call).structuredContent
        pending = result.get("pending", [])
        return Outcome(pending, None if pending else result["error"], (session, *call))


class McpTool(McpFlow):
    """The write itself, called past the flow's routes. A sub-flow's is offered only through the flow."""

    def tool_call(self, session, cell, given):
        if cell.is_in_a_sub_flow:
            assert cell.tool not in [tool.name for tool in self.portal.call(session.list_tools).tools]
            return super().tool_call(session, cell, given)
        return cell.tool, {"order_id": given["orders"][0], "amount": given["amount"]}


class Worker(Python):
    """The worker takes a run as far as it can go. Whoever decides a request carries it on from there."""

    database = "postgres"
    at_once = 16

    def open(self):
        log = self.project.enter_context((self.project.folder / "worker.log").open("w"))
        self.process = subprocess.Popen([*HANDRAIL, "worker", "flow.yaml"], stdout=log, stderr=log)
        self.project.callback(self.project.enter_context(self.process).kill)

    def start(self, cell, given, person):
        run_id = self.flow.submit(given, **person._asdict()).run_id

        def at_rest():
            assert self.process.poll() is None, (self.project.folder / "worker.log").read_text()
            run = self.flow.get(run_id)
            return run.status.startswith(("waiting", "completed", "failed")) and run

        return Outcome.of(wait_until(at_rest))


WAYS_IN = [Python, Graph, Studio, Gate, CommandLine, LangServe, TaskApi, McpFlow, McpTool, Worker]
