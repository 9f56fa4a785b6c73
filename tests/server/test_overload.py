"""No one reply, run, tenant or tool can take a server down."""

import itertools
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from support.project import HANDRAIL, wait_until
from support.raw_model import stream
from support.serving import Server, serve, settled

import handrail

LIMIT = 2000
# "Endless" is far past any limit here, but ends, so that a broken guard fails a test and not the machine.
PIECES = 20_000
SPENDER = """
    flow: f
    model: {name: m, price: {input: 0, output: 1000}}
    agent: {name: clerk, system: clerk, tools: payment.refund}
    limits: {LIMIT}
    fallback: {when: limit, action: notify.human}
"""


def piece(**delta):
    return stream(delta, finish=None, done=False)


def arguments(text, **more):
    return piece(tool_calls=[{"index": 0, "id": "1", "function": {"arguments": text, **more}}])


STREAMS = {
    "text": ("", piece(content="word " * 8)),
    "single letters": ("", piece(content="a")),
    "reasoning": ("", piece(reasoning_content="hmm " * 10)),
    "arguments": (arguments('{"amount": 5, "order_id": "', name="payment_refund"), arguments("A" * 40)),
    "one line": ('data: {"choices": [{"delta": {"content": "', "a" * 1000),
    "one body": ('{"choices": [{"message": {"content": "', "a" * 1000),
}


def endless_endpoint(project, beginning, repeated):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.send_header(
                "Content-Type", "application/json" if beginning[:1] == "{" else "text/event-stream"
            )
            self.end_headers()
            with suppress(OSError):
                for text in itertools.chain([beginning], itertools.repeat(repeated, PIECES)):
                    self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    server = project.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    project.callback(server.shutdown)
    project.monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")


def streamed(project, limit, **options):
    return list(project.compile(SPENDER.replace("LIMIT", limit), **options).stream("go"))[-1].run


@pytest.mark.parametrize("kind", STREAMS)
def test_an_endless_reply_is_cut_at_the_token_limit_and_counted(project, kind):
    endless_endpoint(project, *STREAMS[kind])
    run = streamed(project, f"max_tokens: {LIMIT}")
    (request,) = run.pending
    assert request.kind == "fallback" and "max_tokens" in request.reason
    most = 1_000_000 if kind.startswith("one") else LIMIT * 1.2  # what cannot be read yet is held for longer
    assert LIMIT <= run.usage.tokens < most and (run.usage.model_calls, project.paid()) == (1, [])


def test_an_endless_reply_is_cut_at_the_cost_limit(project):
    endless_endpoint(project, *STREAMS["text"])
    run = streamed(project, "max_cost: 2")
    assert "max_cost" in run.pending[0].reason and 2 <= run.usage.cost < 2.1


class Talker(BaseChatModel):
    chunk: dict
    streaming: bool
    sent: int = 0
    _llm_type = property(lambda self: "talker")

    def _generate(self, *arguments, **options):
        raise NotImplementedError

    async def _astream(self, *arguments, **options):
        for self.sent in range(LIMIT):
            yield ChatGenerationChunk(message=AIMessageChunk(**self.chunk))


@pytest.mark.parametrize(
    "chunk",
    [
        {"content": "word " * 8},
        {"content": "", "additional_kwargs": {"reasoning_content": "hmm " * 10}},
        {"content": "", "tool_call_chunks": [{"index": 0, "id": None, "name": None, "args": "A" * 40}]},
    ],
    ids=["text", "reasoning", "arguments"],
)
def test_a_given_model_that_streams_without_end_is_cut_too(project, chunk):
    model = Talker(chunk=chunk, streaming=True)
    run = streamed(project, f"max_tokens: {LIMIT}", models={"m": model})
    assert "max_tokens" in run.pending[0].reason and LIMIT <= run.usage.tokens < LIMIT * 1.2
    assert model.sent <= LIMIT / 10


TOOLS = """
    import asyncio, json, os, signal, time
    from pathlib import Path

    from handrail import ToolContext, tool

    def note(name, ctx):
        with open(os.environ["EFFECTS"], "a") as effects:
            effects.write(json.dumps([name, ctx.tenant]) + "\\n")

    @tool("hold", risk="read_only", timeout="2m")
    async def hold(ctx: ToolContext):
        note("hold", ctx)
        while not Path("open").exists():
            await asyncio.sleep(0.02)

    @tool("poison", risk="read_only")
    async def poison(ctx: ToolContext):
        while not Path("armed").exists():
            await asyncio.sleep(0.02)
        if not Path("cured").exists():
            await asyncio.sleep(0.5)  # so that the run beside it is under way
            note("poison", ctx)
            os.kill(os.getpid(), signal.SIGKILL)

    @tool("slow", risk="read_only", timeout="2m")
    async def slow(ctx: ToolContext):
        note("slow", ctx)
        while not Path("armed").exists():
            await asyncio.sleep(0.02)
        await asyncio.sleep(1.5)

    def block(name, ctx):
        note(name, ctx)
        while not Path("open").exists():
            time.sleep(0.02)

    @tool("busy", risk="read_only", timeout="2m", retries=0)
    def busy(ctx: ToolContext):
        block("busy", ctx)

    @tool("hang", risk="write_reversible", timeout="300ms")
    def hang(ctx: ToolContext):
        block("hang", ctx)

    @tool("quick", risk="read_only")
    def quick():
        return "fine"
"""


def flows_of(project, *tools):
    project.write("tools.py", TOOLS)
    return [
        project.write(f"{name}.yaml", f"{{flow: {name}, step: {{name: s, tool: {name}}}}}") for name in tools
    ]


def start(client, flow):
    return client.post("/api/runs", json={"flow": flow, "input": "go"})


def started(client, flow):
    return start(client, flow).raise_for_status().json()["run_id"]


def test_a_run_that_keeps_killing_its_process_is_parked_and_the_one_beside_it_completes(project):
    project.monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "1")
    files = flows_of(project, "poison", "slow")
    server = serve(project, *files)
    killer, innocent = (started(server.client(), flow) for flow in ("poison", "slow"))
    wait_until(lambda: project.effects("slow"))
    (project.folder / "armed").touch()
    flow = project.enter_context(handrail.compile(files[0]))

    def is_settled():
        nonlocal server
        if server is None or server.process.poll() is not None:
            assert len(project.effects("poison")) <= 4
            server = None
            with suppress(AssertionError):  # it was killed before it could say where it listens
                server = serve(project, *files)
        return [flow.get(each).status for each in (killer, innocent)] == ["failed_retryable", "completed"]

    wait_until(is_settled, 150)
    assert len(project.effects("poison")) == 4 and "died 4 times" in flow.get(killer).error
    (project.folder / "cured").touch()
    assert server.client().post(f"/api/runs/{killer}/resume").status_code == 202
    assert settled(server.client(), killer)["status"] == "completed"


def test_each_tenant_leaves_runs_for_the_next_and_a_full_server_takes_decisions(project):
    reviewed = project.write(
        "reviewed.yaml",
        """
        flow: reviewed
        start: boss
        review: {name: boss, ask: May I}
        step: {name: s, tool: hold}
        route: {from: boss, to: s, condition: boss.result.decision == "approve"}
        """,
    )
    users = {"a/ana": [], "a/al": [], "b/bo": [], "c/cy": [], "d/di": [], "a/boss": ["requests:decide"]}
    server = serve(project, reviewed, *flows_of(project, "hold"), "--max-runs", 10, users=users)
    ana, boss = server.client("a/ana"), server.client("a/boss")
    waiting = [settled(ana, started(ana, "reviewed")) for _ in range(12)]

    def accepted(user):
        client = server.client(user)
        answers = Counter(start(client, "hold").status_code for _ in range(10))
        assert set(answers) <= {202, 429}
        return answers[202]

    assert [accepted(user) for user in list(users)[:5]] == [8, 0, 1, 1, 0]
    *approved, rejected = (run["pending"][0]["id"] for run in waiting)
    answer = boss.post("/reviewed/invoke", json={"input": {"request_id": rejected, "decision": "reject"}})
    assert answer.json()["output"]["status"] == "completed"
    for request in approved:
        assert boss.post(f"/api/requests/{request}/decision", json={"decision": "approve"}).status_code == 202
    (project.folder / "open").touch()
    wait_until(lambda: project.query("SELECT status, COUNT(*) FROM runs GROUP BY 1") == [("completed", 22)])
    assert len(project.effects("hold")) == 21 and start(server.client("d/di"), "hold").status_code == 202


def test_one_tenant_cannot_open_all_mcp_sessions_and_gets_back_those_that_it_closes(project):
    server = Server(project, ["mcp", *flows_of(project, "quick"), "--http"], {"a/ana": [], "b/bo": []})
    ana, bo = server.client("a/ana"), server.client("b/bo")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}

    def open_session(client):
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        return client.post("/mcp", json=body, headers={"Accept": "application/json, text/event-stream"})

    sessions = [open_session(ana).raise_for_status().headers["mcp-session-id"] for _ in range(800)]
    assert open_session(ana).status_code == 429
    ana.delete("/mcp", headers={"mcp-session-id": sessions[0]}).raise_for_status()
    wait_until(lambda: open_session(ana).status_code == 200)
    assert (open_session(ana).status_code, open_session(bo).status_code) == (429, 200)


@pytest.mark.databases("postgres")
def test_one_tenant_cannot_take_all_of_a_worker(project):
    (file,) = flows_of(project, "hold")
    flow = project.enter_context(handrail.compile(file))
    runs = [flow.submit("go", tenant="a") for _ in range(7)]
    worker = project.enter_context(subprocess.Popen([*HANDRAIL, "worker", file, "--concurrency", "5"]))
    project.callback(worker.kill)
    wait_until(lambda: len(project.effects("hold")) >= 4)
    runs.append(flow.submit("go", tenant="b"))
    wait_until(lambda: len(project.effects("hold")) >= 5)
    assert Counter(project.effects("hold")) == {"a": 4, "b": 1}
    (project.folder / "open").touch()
    wait_until(lambda: all(flow.get(run.id).status == "completed" for run in runs))


def test_calls_wait_for_busy_threads_fail_cleanly_behind_hung_ones_and_leave_some_for_others(project):
    """Of 10 threads a tenant gets 8, and one of its tools 6."""
    project.monkeypatch.setenv("HANDRAIL_TOOL_THREADS", "10")
    server = serve(project, *flows_of(project, "busy", "hang", "quick"), users={"a/ana": [], "b/bo": []})
    ana, bo, gate = server.client("a/ana"), server.client("b/bo"), project.folder / "open"

    def outcomes(client, flow, count=1):
        return [settled(client, run) for run in [started(client, flow) for _ in range(count)]]

    def others_still_run():
        return [outcomes(client, "quick")[0]["output"] for client in (ana, bo)] == ["fine", "fine"]

    runs = [started(ana, "busy") for _ in range(12)]
    wait_until(lambda: len(project.effects("busy")) >= 6)
    assert others_still_run() and len(project.effects("busy")) == 6
    gate.touch()
    assert [settled(ana, run)["status"] for run in runs] == ["completed"] * 12
    gate.unlink()

    ended = outcomes(ana, "hang", 12)
    refused = [run for run in ended if not run["pending"]]
    assert [each["kind"] for run in ended for each in run["pending"]] == ["outcome_unknown"] * 6
    assert len(project.effects("hang")) == len(refused) == 6 and others_still_run()
    assert all(run["status"] == "failed_retryable" and "was not started" in run["error"] for run in refused)

    runs = [started(ana, "busy") for _ in range(6)]
    wait_until(lambda: len(project.effects("busy")) > 12)
    assert outcomes(bo, "quick")[0]["output"] == "fine" and len(project.effects("busy")) == 13
    gate.touch()
    assert [settled(ana, run)["status"] for run in runs] == ["completed"] * 6
    ana.post(f"/api/runs/{refused[0]['run_id']}/resume").raise_for_status()
    assert settled(ana, refused[0]["run_id"])["status"] == "completed" and len(project.effects("hang")) == 7
