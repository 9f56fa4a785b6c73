"""Who gets in, and what they can see and do."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import jwt
import pytest
import schemathesis
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from fastapi.testclient import TestClient
from hypothesis import given, settings
from support.project import call, say
from support.serving import serve, settled

import handrail
from handrail.server.tokens import fingerprint, read_keys

EVERYTHING = ["pay", "requests:decide", "runs:manage", "metrics:read"]
USERS = {
    "ana": ["pay"],
    "bo": [],
    "lead": ["requests:decide"],
    "boss": ["runs:manage"],
    "acme/ana": EVERYTHING,
}
APPROVE = {"decision": "approve"}


def waiting_run(project, more="", users=USERS):
    project.one_agent(more=f"tool: {{name: payment.refund, permission: pay}}\n{more}")
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    server = serve(project, users=users)
    ana = server.client("ana")
    ana.post("/api/runs", json={"input": "go", "run_id": "r", "thread": "t"})
    return server, settled(ana, "r")["pending"][0]["id"]


def operations(server):
    paths = server.client().get("/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_every_route_needs_a_token_and_hides_other_tenants_and_users(project):
    server, request_id = waiting_run(project, "memory: {}")
    project.compile().store.put(("default", "ana"), "language", {"value": "Norwegian"})
    ids = {"run_id": "r", "request_id": request_id, "key": "language"}
    hidden = [
        ("GET", path)
        for path in ("/openapi.json", "/docs", "/test/playground/", "/api/flows/test/console.js", "/nothing")
    ]
    routes = [route for route in operations(server) if route[1] != "/api/health"] + hidden
    assert len(routes) > 30
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer not-the-token-at-all"}, {"Cookie": "handrail=x"}):
            assert (
                httpx.request(
                    method, server.url + path.format(**ids), headers=headers, verify=False
                ).status_code
                == 401
            ), path
    with_ids = [(method, path) for method, path in routes if "{" in path]
    assert len(with_ids) == 8
    for stranger in map(server.client, ("acme/ana", "bo")):
        for method, path in with_ids:
            assert stranger.request(method, path.format(**ids), json=APPROVE).status_code == 404, path
        answer = APPROVE | {"request_id": request_id}
        for path in ("invoke", "stream", "stream_log", "stream_events"):
            assert stranger.post(f"/test/{path}", json={"input": answer}).status_code == 404
        assert stranger.post("/test/batch", json={"inputs": [answer]}).status_code == 404
        for name in ("runs", "threads", "requests", "memory"):
            assert stranger.get(f"/api/{name}").json()[name] == []
        assert stranger.get("/api/stats").json()["flows"] == []
    assert httpx.get(f"{server.url}/api/health").json() == {"status": "ok"}
    assert "default-src 'self'" in httpx.get(server.url).headers["content-security-policy"]
    ana = server.client("ana")
    assert ana.get("/api/memory").json()["memory"][0]["value"] == {"value": "Norwegian"}
    assert [ana.delete("/api/memory/language").status_code for _ in "12"] == [204, 404]
    assert (ana.get("/api/runs/r").json()["status"], project.paid()) == ("waiting_human", [])


def test_identity_in_the_body_or_config_changes_nothing_and_tools_are_the_users_own(project):
    server, _ = waiting_run(project)
    bo, claimed = server.client("bo"), {"tenant": "acme", "user": "ana", "permissions": ["pay"]}
    config = claimed | {"configurable": claimed | {"thread_id": "t"}, "metadata": claimed}
    for path in ("invoke", "stream", "stream_events"):
        assert bo.post(
            f"/test/{path}", json={"input": {"input": "go"}, "config": config, "kwargs": claimed, **claimed}
        ).is_success
        assert "lacks the permission" in project.told()[0]
    assert bo.post("/test/batch", json={"inputs": [{"input": "go"}], "config": [config]}).is_success
    assert bo.post("/test/invoke", json={"input": {"input": "go", **claimed}}).status_code == 422
    assert bo.post("/api/runs", json={"input": "go", **claimed}).status_code == 422
    assert (
        project.query("SELECT tenant, user_id, thread FROM runs WHERE id <> 'r'")
        == [("default", "bo", None)] * 4
    )
    offered = {
        user: {t["name"]: t["approval"] for t in server.client(user).get("/api/tools").json()["tools"]}
        for user in ("ana", "bo")
    }
    assert offered == {
        "ana": {"payment.refund": "sometimes", "order.query": "never"},
        "bo": {"order.query": "never"},
    }
    assert bo.get("/metrics").status_code == 403


def test_deciding_needs_a_permission_and_managing_another(project):
    server, request_id = waiting_run(project)
    ana, lead, boss = map(server.client, ("ana", "lead", "boss"))
    allowed = [client.get("/api/requests").json()["requests"][0]["allowed"] for client in (ana, lead, boss)]
    assert allowed == [[], ["approve", "edit", "reject"], []]
    assert [len(client.get("/api/runs").json()["runs"]) for client in (ana, lead, boss)] == [1, 0, 1]
    assert lead.post("/api/runs/r/cancel").status_code == 403
    statuses = [
        client.post(f"/api/requests/{request_id}/decision", json=APPROVE).status_code
        for client in (ana, boss, lead)
    ]
    assert statuses == [403, 403, 202]
    assert (settled(lead, "r")["status"], project.paid()) == ("completed", [899])
    assert project.query("SELECT decided_by FROM requests") == [("lead",)]


def test_a_flow_can_forbid_approving_ones_own_by_any_way_in(project):
    server, request_id = waiting_run(project, "self_approval: false", {"ana": EVERYTHING, "lead": EVERYTHING})
    ana, address = server.client("ana"), f"/api/requests/{request_id}"
    assert ana.get(address).json()["allowed"] == ["reject"]
    for decision in (APPROVE, {"decision": "edit", "value": {"amount": 898}}):
        assert "their own run" in ana.post(f"{address}/decision", json=decision).json()["error"]
    assert "their own run" in project.cli("decide", request_id, "approve", "--by", "ana", expect=1).stderr
    assert server.client("lead").post(f"{address}/decision", json=APPROVE).status_code == 202


def test_the_printed_link_sets_a_cookie_that_other_origins_cannot_use(project):
    project.one_agent()
    project.script("clerk", say())
    server = serve(project)
    assert re.fullmatch(r"Console: http://127\.0\.0\.1:\d+/\?token=[\w-]{32}\n", server.announced)
    with httpx.Client(base_url=server.url) as browser:
        assert "set-cookie" not in browser.get("/?token=wrong").headers
        signed_in = browser.get(server.link)
        assert signed_in.headers["location"] == "./" and re.search(
            "HttpOnly.*SameSite=strict", signed_in.headers["set-cookie"]
        )
        for headers, status in [
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Origin": server.url}, 202),
        ]:
            assert browser.post("/api/runs", json={"input": "go"}, headers=headers).status_code == status
        browser.delete("/api/session")
        assert browser.get("/api/me").status_code == 401
    assert server.token not in server.log.read_text()


def mounted(project, **options):
    host = FastAPI()
    handrail.mount(host, project.one_agent(), **options)
    return project.enter_context(TestClient(host))


@pytest.mark.parametrize("kind", ["secret", "jwks"])
def test_a_jwt_gives_the_identity_only_if_all_of_it_holds(project, monkeypatch, kind):
    key, wrong_key, algorithm = "s" * 32, "x" * 32, "HS256"
    if kind == "secret":
        monkeypatch.setenv("HANDRAIL_JWT_SECRET", key)
    else:
        key, wrong_key, algorithm = *(ec.generate_private_key(ec.SECP256R1()) for _ in "12"), "ES256"
        public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "k"}
        project.write("jwks.json", json.dumps({"keys": [public]}))
        files = project.enter_context(
            ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project.folder))
        )
        threading.Thread(target=files.serve_forever, daemon=True).start()
        project.callback(files.shutdown)
        monkeypatch.setenv("HANDRAIL_JWKS_URL", f"http://127.0.0.1:{files.server_port}/jwks.json")
    monkeypatch.setenv("HANDRAIL_JWT_AUDIENCE", "shop")
    client = mounted(project)
    good = {"sub": "ana", "tenant": "acme", "scope": "pay read", "aud": "shop", "exp": time.time() + 600}

    def me(claims, key=key, algorithm=algorithm):
        token = jwt.encode(
            {name: value for name, value in claims.items() if value}, key, algorithm, {"kid": "k"}
        )
        return client.get("/handrail/api/me", headers={"Authorization": f"Bearer {token}"})

    assert me(good).json() == {
        "tenant": "acme",
        "user": "ana",
        "permissions": ["pay", "read"],
        "can_sign_out": False,
    }
    changes = [
        {"exp": 1},
        {"exp": None},
        {"aud": "other"},
        {"tenant": None},
        {"sub": None},
        {"tenant": ["a"]},
    ]
    refused = [
        *(me(good | change) for change in changes),
        me(good, wrong_key),
        me(good, None, "none"),
        me(good, "h" * 32, "HS256"),
    ]
    assert {response.status_code for response in refused} == {401}


def test_it_mounts_in_a_hosts_app_with_the_hosts_own_sign_in_and_lifespan(project):
    stages = []

    @asynccontextmanager
    async def lifespan(app):
        stages.append("up")
        yield
        stages.append("down")

    host, flow = FastAPI(lifespan=lifespan), project.one_agent()
    with pytest.raises(handrail.ConfigError, match="nobody could get in"):
        handrail.mount(host, flow)
    handrail.mount(
        host,
        [flow],
        path="/agents",
        identify=lambda request: (
            handrail.Identity("acme", request.headers["x-user"]) if "x-user" in request.headers else None
        ),
    )
    host.get("/own")(lambda: "open")
    project.script("clerk", say("hello"))
    with TestClient(host) as client:
        assert (client.get("/own").json(), client.get("/agents/api/runs").status_code) == ("open", 401)
        assert client.get("/agents/").status_code == client.get("/agents/api/health").status_code == 200
        client.headers["x-user"] = "ana"
        assert (
            client.post("/agents/test/invoke", json={"input": {"input": "hi"}}).json()["output"]["output"]
            == "hello"
        )
        assert "/agents/test/playground/assets" in client.get("/agents/test/playground/").text
    assert (stages, project.query("SELECT tenant, user_id FROM runs")) == (["up", "down"], [("acme", "ana")])


def test_a_keys_file_is_read_as_it_was_typed_and_its_mistakes_are_named_without_its_secrets(project):
    secret = "0" * 19 + "7"
    path = project.write(
        "keys.yaml",
        f"\ufeff- {{token: {secret}, user: no, tenant: 007, permissions: pay}}\r\n- {{sha256: {'AB' * 32}, user: bo}}",
    )
    assert read_keys(path) == {
        fingerprint(secret): handrail.Identity("007", "no", frozenset(["pay"])),
        "ab" * 32: handrail.Identity(user="bo"),
    }
    for text, cause in [
        ("- {token: short, user: a}", "at least 16"),
        (f"- {{token: {secret}}}", "entry 1, user"),
        (f"- {{token: {secret}, user: a, user: b}}", "a key twice"),
        (f"- {{token: {secret}, user: a, tennant: b}}", "tennant"),
        (f"- {{token: {secret}, user: a}}\n" * 2, "same token"),
        (f"- {{token: {secret}, user: a", "keys.yaml:1"),
        (f"token: {secret}", "takes a list"),
    ]:
        with pytest.raises(handrail.ConfigError, match=cause) as raised:
            read_keys(project.write("keys.yaml", text))
        assert secret not in str(raised.value)


@pytest.mark.databases("postgres")
def test_requests_generated_from_the_openapi_document_get_no_500_and_documented_answers(project):
    server, request_id = waiting_run(project)
    project.script("clerk", say())
    client = server.client()
    document = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    statuses = set()
    for operation in (each.ok() for each in document.get_all_operations()):
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @settings(max_examples=12)
        @given(modes[0] | modes[1])
        def check(case):
            for ids in ({}, {"run_id": "r", "request_id": request_id})[: 1 + bool(case.path_parameters)]:
                case.path_parameters = case.path_parameters | {
                    k: v for k, v in ids.items() if k in case.path_parameters
                }
                response = case.call(base_url=server.url, headers=server.headers())
                assert response.status_code < 500 and b"Internal Server Error" not in response.content
                if response.headers.get("content-type") == ["application/json"]:
                    case.operation.validate_response(response)
                statuses.add(response.status_code)

        check()
    assert {200, 202, 404, 422} <= statuses and "Traceback" not in server.log.read_text()


def test_systematic_variations_of_each_documented_request_get_no_500(project):
    project.one_agent()
    project.script("clerk", say())
    server = serve(project)
    options = [
        "--phases",
        "coverage",
        "--checks",
        "not_a_server_error",
        "--header",
        f"Authorization: Bearer {server.token}",
    ]
    ran = subprocess.run(
        [Path(sys.executable).with_name("st"), "run", f"{server.url}/openapi.json", *options],
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0 and re.search(r"\d{3,} generated", ran.stdout), ran.stdout
    for name in ("%00", "x" * 300, "assets"):
        assert server.client().get(f"/test/playground/{name}").status_code == 404
    assert "Traceback" not in server.log.read_text()
