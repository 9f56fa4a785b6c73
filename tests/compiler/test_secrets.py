"""Keys, and what a run says to its model, go only where they are meant to."""

import json
import os
import re
import socketserver
import sqlite3
import stat
import threading
from contextlib import closing

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from support.bank import SERVER, Bank
from support.project import call, say, wait_until
from support.raw_model import RawModel, whole
from support.serving import serve

import handrail

LARGE = call("payment.refund", order_id="B", amount=899)
CLERK = "agent: {name: clerk, system: clerk, tools: payment.refund}"


class Proxy(socketserver.ThreadingTCPServer):
    """It notes each request's head, and refuses it."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b""
            while (line := self.rfile.readline()).strip():
                head += line
            self.server.heads.append(head.decode())
            self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")

    def __init__(self, project):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.heads = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        project.enter_context(self)
        project.callback(self.shutdown)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            project.monkeypatch.delenv(name)
        for name in ("http_proxy", "https_proxy"):
            project.monkeypatch.setenv(name, f"http://127.0.0.1:{self.server_address[1]}")


def ask(project, **model):
    model = json.dumps({"name": "m", "retries": 0, **model})
    return project.compile(f"flow: f\nmodel: {model}\n{CLERK}").invoke("go")


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_tunnel_to_an_https_model_is_opened_without_its_key(project, is_declared):
    proxy, url = Proxy(project), project.model.url.replace("http:", "https:")
    project.monkeypatch.setenv("OPENAI_BASE_URL", url)
    project.monkeypatch.setenv("OPENAI_API_KEY", "hush-hush-1")
    project.monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: hush-hush-2")
    run = ask(project, base_url=f"{url}?key=hush-3", api_key="hush-hush-4") if is_declared else ask(project)
    (head,) = proxy.heads
    assert head.startswith("CONNECT 127.0.0.1:") and "hush" not in head
    assert run.status == "failed_retryable" and "hush" not in run.error


@pytest.mark.parametrize("place", ["api_key", "query", "OPENAI_API_KEY", "OPENAI_CUSTOM_HEADERS"])
def test_a_plain_http_model_with_a_key_is_reached_without_the_proxy(project, place):
    proxy, model = Proxy(project), RawModel(project, whole(content="hello"))
    project.monkeypatch.setenv("OPENAI_BASE_URL", model.url + "?key=hush" * (place == "query"))
    if place.isupper():
        project.monkeypatch.setenv(place, "X-Key:hush")
    run = ask(project, api_key="hush") if place == "api_key" else ask(project)
    assert (proxy.heads, run.output) == ([], "hello")


def test_a_plain_http_model_without_a_key_is_reached_through_the_proxy(project):
    proxy = Proxy(project)
    assert ask(project).status == "failed_retryable" and project.model.requests == []
    assert proxy.heads[0].startswith(f"POST {project.model.url}/chat/completions")


def contents(project):
    """Whatever the order of the rows."""
    return sorted(re.split(r"[()\[\], ]+", project.stored()))


def own_model(*replies):
    return {"mine": GenericFakeChatModel(messages=iter(replies))}


@pytest.mark.databases
def test_a_run_begun_on_a_given_model_goes_on_only_with_that_model(project):
    paying = AIMessage(
        "", tool_calls=[{"id": "1", "name": "payment_refund", "args": {"order_id": "B", "amount": 899}}]
    )
    project.script("clerk", say("from the endpoint"))
    text = "{flow: f, agent: {name: clerk, model: mine, system: clerk, tools: payment.refund}}"
    given = project.compile(text, models=own_model(paying))
    waiting, failed = given.invoke("private"), given.invoke("private")
    assert (waiting.status, failed.status) == ("waiting_human", "failed_retryable")
    request, before, bare = waiting.pending[0].id, contents(project), project.compile()

    with pytest.raises(handrail.ConfigError, match="began on the model 'mine'"):
        bare.decide(request, "approve")
    with pytest.raises(handrail.ConfigError, match="began on the model 'mine'"):
        bare.resume(failed.id, force=True)
    if not project.postgres_url:
        assert "began on the model 'mine'" in project.cli("decide", request, "reject", expect=1).stderr
        assert "began on the model 'mine'" in project.cli("resume", failed.id, expect=1).stderr
        server = serve(project)
        client = server.client()
        for path, body in [
            (f"/api/requests/{request}/decision", {"decision": "approve"}),
            ("/f/invoke", {"input": {"request_id": request, "decision": "approve"}}),
            (f"/api/runs/{failed.id}/resume", None),
        ]:
            assert client.post(path, json=body).status_code == 503
        assert "began on the model 'mine'" in server.log.read_text()
        server.stop()
    assert (contents(project), project.paid()) == (before, [])

    again = project.compile(models=own_model("paid", "resumed"))
    assert [again.decide(request, "approve").output, again.resume(failed.id).output] == ["paid", "resumed"]
    assert (project.paid(), project.model.requests) == ([899], [])


@pytest.mark.databases("postgres")
def test_a_server_does_not_pick_up_a_run_that_was_submitted_for_a_given_model(project):
    project.script("clerk", say("from the endpoint"))
    project.write("inner.yaml", "{flow: inner, agent: {name: clerk, model: mine, system: clerk}}")
    text = "{flow: f, step: {name: s, flow: inner.yaml, args: {input: private}}}"
    flow = project.compile(text, models=own_model("from mine"))
    run = flow.submit("go")
    server = serve(project)
    seen = wait_until(lambda: (now := flow.get(run.id)).error or now.output)
    server.stop()
    assert "began on the model 'mine'" in seen and project.model.requests == []
    assert flow.resume(run.id, force=True).output == "from mine"


SETTINGS = {
    "a password in a URL": "mcp: {name: s, url: 'https://ana:hush@127.0.0.1/mcp'}",
    "a token as a URL's user": "mcp: {name: s, url: 'https://hush@127.0.0.1/mcp'}",
    "a URL's path": "mcp: {name: s, url: 'https://127.0.0.1/s/hush/mcp'}",
    "a URL's query": "mcp: {name: s, url: 'https://127.0.0.1/mcp?a=${HOME}&k=hush'}",
    "a URL's fragment": "mcp: {name: s, url: 'https://127.0.0.1/mcp#hush'}",
    "a path after a variable": "mcp: {name: s, url: '${OPENAI_BASE_URL}/hush'}",
    "a model's path": "model: [{name: m}, {name: spare, base_url: 'https://127.0.0.1/hush/v1'}]",
    "a model's query": "model: [{name: m}, {name: spare, base_url: 'https://127.0.0.1/v1?key=hush'}]",
    "an argument": "mcp: {name: s, command: python, args: [--token, hush]}",
    "an option's value": "mcp: {name: s, command: python, args: [--token=hush, -phush]}",
    "a lone argument": "mcp: {name: s, command: python, args: 'postgresql://ana:hush@127.0.0.1/shop'}",
    "a long argument": f"mcp: {{name: s, command: python, args: [{'hush' * 200}]}}",
    "env": "mcp: {name: s, command: python, env: {REGION: hush, MIXED: '${HOME}hush'}}",
    "a block of text": "mcp:\n  name: s\n  command: python\n  env:\n    PEM: |  # hush\n      hush\n      # hush\n",
    "a header": "mcp: {name: s, url: 'https://127.0.0.1/mcp', headers: {X-Plain: hush}}",
    "a tenant's header": "mcp: {name: s, url: 'https://127.0.0.1/mcp', tenant_headers: {default: {X-A: hush}}}",
    "a default key": "model: {name: m, api_key: '${UNSET_KEY:-hush}'}",
    "a default URL": "mcp: {name: s, url: '${UNSET_URL:-https://127.0.0.1/hush}'}",
    "a default argument": "mcp: {name: s, command: python, args: ['--key=${UNSET_KEY:-hush}']}",
    "an anchor": "x-key: &key hush\nmodel: {name: m, api_key: *key}",
    "an anchored map": "x-env: &env {KEY: hush}\nmcp: {name: s, command: python, env: *env}",
    "a merged map": "x-env: &env {KEY: hush}\nmcp: {name: s, command: python, env: {<<: *env, B: hush}}",
    "an overridden value": "x-env: &env {KEY: hush}\nmcp: {name: s, command: python, env: {<<: *env, KEY: b}}",
    "an anchor that is no longer used": "x-old-key: &old hush\nmodel: {name: m}",
    "a comment": "# api_key: hush\nmodel: {name: m}  # was hush",
    "text after wide characters": "description: 退款 😀😀😀\nmodel: {name: m, api_key: hush}  # hush",
}  # fmt: skip


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_a_literal_setting_is_not_stored_and_its_run_outlives_an_edit(project, settings):
    project.script("clerk", LARGE, say())
    (request,) = project.compile(f"flow: f\n{settings}\n{CLERK}").invoke("go").pending
    edited = project.compile(f"flow: f\n{settings}\n{CLERK.replace('system: clerk', 'system: edited')}")
    assert edited.decide(request.id, "approve").status == "completed"
    assert "hush" not in project.stored()


@pytest.mark.databases
def test_a_waiting_run_uses_the_deployed_server_and_model_or_says_that_they_are_gone(project):
    def deploy(key, server="bank", model="m"):
        bank = {"name": server, "command": "python", "args": [str(SERVER), "stdio", key]}
        project.write(
            "inner.yaml",
            f"""
            flow: inner
            mcp: {json.dumps(bank | {"env": {"BANK_KEY": key}})}
            tool: {{name: whoami, mcp: {server}/whoami, risk: read_only, fields: [env.NOTHING]}}
            step: {{name: who, tool: whoami}}
            """,
        )
        return project.compile(f"""
            flow: f
            start: boss
            model: {{name: {model}, base_url: "{endpoints[key].url}/{key}", api_key: {key}}}
            review: {{name: boss, ask: May I}}
            step: {{name: inner, flow: inner.yaml, args: {{input: go}}}}
            agent: {{name: clerk, system: version {key[-1]}}}
            route: [{{from: boss, to: inner, condition: boss.result.decision == "approve"}}, {{from: inner, to: clerk}}]
        """)

    endpoints = {key: RawModel(project, whole(content=key[-1])) for key in ("hush-1", "hush-2")}
    (request,) = deploy("hush-1").invoke("go").pending
    before = contents(project)
    assert "hush" not in project.stored()
    for renamed in ({"server": "other"}, {"model": "other"}):
        with pytest.raises(handrail.ConfigError, match="no longer has a model or server of that name"):
            deploy("hush-2", **renamed).decide(request.id, "approve")
    assert contents(project) == before
    run = deploy("hush-2").decide(request.id, "approve")
    assert (run.output, run.results["inner"]["env"]) == ("2", {"BANK_KEY": "hush-2"})
    assert endpoints["hush-1"].requests == []


def test_a_run_with_withheld_settings_is_decided_from_the_command_line_and_replays(project):
    project.script("clerk", call("pay", amount=5), say())
    run = project.compile(f"""
        flow: f  # hush
        model: {{name: m, api_key: hush}}
        mcp: {Bank(project, "stdio").entry(env={"BANK_KEY": "hush"})}
        tool: {{name: pay, mcp: bank/pay, risk: write_irreversible}}
        agent: {{name: clerk, system: clerk, tools: pay}}
    """).invoke("go")
    project.cli("decide", run.pending[0].id, "approve")
    assert "does the same" in project.cli("replay", run.id).stdout
    assert len(project.effects("pay")) == 1 and "hush" not in project.stored()


@pytest.mark.parametrize("mode", [None, 0o644, 0o666], ids=["new", "644", "666"])
def test_the_database_and_the_files_beside_it_are_their_owners_alone(project, mode):
    project.callback(os.umask, os.umask(0o022))
    project.script("clerk", say())
    files = [project.folder / f"runs.db{suffix}" for suffix in ("", "-wal", "-shm")]
    if mode:
        earlier = project.enter_context(closing(sqlite3.connect(project.db)))
        earlier.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); DROP TABLE t")
        for file in files:
            file.chmod(mode)
    assert project.one_agent().invoke("go").status == "completed"
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600] * 3
