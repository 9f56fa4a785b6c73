"""Whatever stands in for a guarded decision carries its guards, and no way in sheds one."""

import shutil

import pytest
from support.project import say
from support.serving import Server, serve, settled
from support.steps import pay
from support.ways_in import command, mcp_session

from handrail import HandrailError, PermissionDeniedError, ToolError, tool

TO_A_PERSON = "fallback: {when: agent_error, action: notify.human}\n"
BOSS = "review: {name: boss, ask: Pay, approver: sign}\n"
BEFORE_BOSS = "step: {name: look, tool: echo}\nroute: {from: look, to: boss}\n"
APPROVED = 'boss.result.decision == "approve"'
SIGNER = {"by": "lead", "permissions": {"sign"}}
LOOK_THEN_REVIEW = f"""flow: inner
step: {{name: look, tool: order.query, args: {{order_id: "{{{{ input }}}}"}}}}
route: {{from: look, to: boss}}
{BOSS}"""


def flow_text(*lines, name="test"):
    return "\n".join([f"flow: {name}", *lines])


def only_request(run, kind):
    (request,) = run.pending
    assert request.kind == kind
    return request.id


def decide(client, request_id, decision, **more):
    return client.post(f"/api/requests/{request_id}/decision", json={"decision": decision, **more})


def start(client, flow="test"):
    return settled(client, client.post("/api/runs", json={"flow": flow, "input": "go"}).json()["run_id"])


def test_an_answer_for_a_review_needs_its_approver_and_is_in_the_name_of_whoever_gave_it(project):
    routes = (
        f"route: [{{from: boss, to: pay, condition: {APPROVED}}}, {{from: boss, to: boss, max_repeats: 1}}]"
    )
    flow = project.compile(flow_text("start: boss", BOSS, f"step: {pay('pay', 5)}", routes, TO_A_PERSON))
    run = flow.invoke("go")
    for _ in "12":
        run = flow.decide(only_request(run, "review"), "reject", **SIGNER)
    request_id, forged = only_request(run, "fallback"), {"decision": "approve", "by": "the director"}
    with pytest.raises(PermissionDeniedError, match="permission sign"):
        flow.decide(request_id, "answer", forged, by="ben")
    assert project.paid() == []
    run = flow.decide(request_id, "answer", forged, **SIGNER)
    assert (run.results["boss"]["by"], project.paid()) == ("lead", [5])


@pytest.mark.parametrize(
    ("step", "more"),
    [
        ("flow: inner.yaml, args: {input: Z}", ""),
        ('flow: inner.yaml, for_each: input.orders, args: {input: "{{ item }}"}', ""),
        (
            "tool: payment.refund, args: {order_id: A, amount: 13}",
            "tool: {name: payment.refund, approver: sign}",
        ),
    ],
    ids=["sub-flow", "for_each", "write"],
)
def test_an_answer_for_a_step_needs_the_approvers_inside_it(project, step, more):
    project.write("inner.yaml", LOOK_THEN_REVIEW)
    steps = f"step: [{{name: first, {step}}}, {pay('pay', 5)}]"
    flow = project.compile(
        flow_text('input: {orders: "string[]"}', steps, "route: {from: first, to: pay}", more, TO_A_PERSON)
    )
    run = flow.invoke({"orders": ["Z"]})
    request_id = only_request(run, "fallback")
    with pytest.raises(PermissionDeniedError, match="permission sign"):
        flow.decide(request_id, "answer", {"decision": "approve"}, by="ben")
    assert (run.pending[0].approvers, project.paid()) == (("sign",), [])
    flow.decide(request_id, "answer", {"decision": "approve"}, **SIGNER)
    assert project.paid() == [5]


def test_retrying_or_aborting_a_guarded_step_needs_no_approver(project):
    project.write("inner.yaml", LOOK_THEN_REVIEW)
    project.write("flow.yaml", flow_text("step: {name: s, flow: inner.yaml, args: {input: Z}}", TO_A_PERSON))
    server = serve(project, users={"ana": [], "ben": ["requests:decide"]})
    ben, run = server.client("ben"), start(server.client("ana"))
    for decision, status in [("retry", "waiting_human"), ("abort", "failed_final")]:
        request_id = run["pending"][0]["id"]
        assert ben.get(f"/api/requests/{request_id}").json()["allowed"] == ["retry", "abort"]
        assert decide(ben, request_id, "answer", value={"decision": "approve"}).status_code == 403
        assert decide(ben, request_id, decision).status_code == 202
        run = settled(ben, run["run_id"])
        assert run["status"] == status
    assert len(project.effects("order.query")) == 2


async def test_over_mcp_a_write_behind_a_review_needs_approval_by_that_reviews_approver(project):
    places = ("plain", "joined", "nested", "threshold")
    project.write(
        "inner.yaml", f"flow: inner\n{BEFORE_BOSS}review: {{name: boss, ask: Pay, approver: nested}}"
    )
    aliases = ", ".join(f'{{name: {place}, python: "tools.py:refund"}}' for place in places)
    writes = ", ".join(f"{{name: {each}, tool: {each}, args: {{order_id: A, amount: 5}}}}" for each in places)
    flow = project.compile(f"""
        flow: test
        input: {{amount: number}}
        start: [one, two, beside, three, size]
        tool: [{aliases}]
        review:
          - {{name: one, ask: Pay, approver: plain}}
          - {{name: two, ask: Pay, approver: joined}}
          - {{name: four, ask: Pay, approver: threshold}}
        step: [{writes}, {{name: beside, tool: echo}}, {{name: size, tool: echo}}, {{name: three, flow: inner.yaml, args: {{input: go}}}}]
        route:
          - {{from: one, to: plain, condition: one.result.decision == "approve"}}
          - {{from: [two, beside], to: joined, condition: two.result.decision == "approve"}}
          - {{from: three, to: nested, condition: three.result.decision == "approve"}}
          - {{from: size, to: four, condition: input.amount > 100}}
          - {{from: size, to: threshold}}
          - {{from: four, to: threshold, condition: four.result.decision == "approve"}}
    """)
    async with mcp_session(Server(project, ["mcp", "flow.yaml", "--http"], {"ana": []}), "ana") as session:
        for paid, place in enumerate(places):
            order = {"order_id": place, "amount": 5}
            waiting = (await session.call_tool(place, order)).structuredContent
            assert len(project.paid()) == paid, place
            (request,) = waiting["pending"]
            with pytest.raises(PermissionDeniedError, match=f"permission {place}"):
                await flow.adecide(request["id"], "approve", by="ben", permissions=set(places) - {place})
            await flow.adecide(request["id"], "approve", by="lead", permissions={place})
            assert not (await session.call_tool(place, order)).isError
    assert [args["order_id"] for args in project.effects("payment.refund")] == list(places)


def payout(rules="", review="", more=""):
    """The lines of a flow that has a review, and then a write that needs approval."""
    return (
        f"start: boss\nreview: {{name: boss, ask: Pay, {review}}}\nstep: {pay('pay', 899)}",
        f"route: {{from: boss, to: pay, condition: {APPROVED}}}",
        f"tool: {{name: payment.refund, timeout: 20s, {rules}}}\n{more}",
    )


def calling(file, step="payout"):
    return flow_text(f"step: {{name: {step}, flow: {file}, args: {{input: go}}}}")


def renamed(project, lines):
    project.write("renamed.yaml", flow_text(*lines, name="renamed"))
    return calling("renamed.yaml", step="settle")


def moved(project, lines):
    project.write("money/payout.yaml", flow_text(*lines, name="payout"))
    shutil.move(project.folder / "tools.py", project.folder / "money")
    return calling("money/payout.yaml")


def inlined(project, lines):
    return flow_text(*lines)


@pytest.fixture(params=[renamed, moved, inlined])
def redeploy(request, project):
    """Starts ana's run, which waits in a sub-flow, and then deploys new rules in a new layout."""

    def waiting_under(at, **changes):
        project.write("payout.yaml", flow_text(*payout(), name="payout"))
        old = project.compile(calling("payout.yaml"))
        run = old.invoke("go", user="ana", permissions={"pay"})
        if at == "approval":
            run = old.decide(only_request(run, "review"), "approve")
        (project.folder / "payout.yaml").unlink()
        return project.compile(request.param(project, payout(**changes))), only_request(run, at)

    return waiting_under


@pytest.mark.parametrize(
    ("rules", "why"), [("allow: args.amount < 100", "is not met"), ("permission: more", "permission 'more'")]
)
def test_a_rule_deployed_now_stops_a_waiting_run_wherever_its_sub_flow_has_gone(
    project, redeploy, rules, why
):
    flow, request_id = redeploy("approval", rules=rules)
    run = flow.decide(request_id, "approve")
    assert project.paid() == [] and why in run.error


@pytest.mark.parametrize(
    ("at", "changes", "why"),
    [
        ("approval", {"rules": "approver: sign"}, "permission sign"),
        ("review", {"review": "approver: sign"}, "permission sign"),
        ("approval", {"more": "self_approval: false"}, "their own run"),
        ("review", {"more": "self_approval: false"}, "their own run"),
    ],
)
def test_who_may_decide_is_as_deployed_now_wherever_the_sub_flow_has_gone(
    project, redeploy, at, changes, why
):
    flow, request_id = redeploy(at, **changes)
    with pytest.raises(PermissionDeniedError, match=why):
        flow.decide(request_id, "approve", by="ana")
    assert project.paid() == []
    run = flow.decide(request_id, "approve", **SIGNER)
    if at == "review":
        run = flow.decide(only_request(run, "approval"), "approve", **SIGNER)
    assert (run.status, project.paid()) == ("completed", [899])


def test_a_waiting_run_that_meets_the_new_rules_finishes(project, redeploy):
    flow, request_id = redeploy("approval", rules="allow: args.amount < 1000, permission: pay")
    assert (flow.decide(request_id, "approve").status, project.paid()) == ("completed", [899])


def test_the_command_line_decides_nothing_until_it_is_told_where_the_flow_has_gone(project):
    request_id = only_request(project.compile(flow_text(f"step: {pay('pay', 899)}")).invoke("go"), "approval")
    text = (project.folder / "flow.yaml").read_text()
    (project.folder / "flow.yaml").unlink()
    project.write("new.yaml", f"{text}\ntool: {{name: payment.refund, approver: sign}}")
    approve = "decide", request_id, "approve"
    assert "--flow" in command(*approve)["error"]
    assert "permission sign" in command(*approve, "--flow", "new.yaml")["error"] and project.paid() == []
    assert command(*approve, "--flow", "new.yaml", "--permission", "sign")["status"] == "completed"
    assert project.paid() == [899]


@pytest.mark.parametrize("source", ["", 'python: "tools.py:send",'], ids=["overridden", "aliased"])
def test_allow_and_permission_add_up_over_the_decorator_a_pattern_and_an_entry(project, source):
    name = "bank.alias" if source else "bank.send"
    decorated = """
@tool("bank.send", risk="write_irreversible", approval=False, permission="p1", allow="args.amount != 1")
def send(amount: int):
    record("payment.refund", amount=amount)
"""
    project.write("tools.py", (project.folder / "tools.py").read_text() + decorated)
    flow = project.compile(f"""
        flow: test
        input: {{amount: integer}}
        tool:
          - {{name: "bank.*", permission: p2, allow: args.amount != 2}}
          - {{name: {name}, {source} permission: p3, allow: args.amount != 3}}
        step: {{name: send, tool: {name}, args: {{amount: "{{{{ input.amount }}}}"}}}}
    """)
    held = {"p1", "p2", "p3"}
    for n in (1, 2, 3):
        assert f"`args.amount != {n}` is not met" in str(flow.invoke({"amount": n}, permissions=held).error)
        assert f"permission 'p{n}'" in str(flow.invoke({"amount": 4}, permissions=held - {f"p{n}"}).error)
    assert (flow.invoke({"amount": 4}, permissions=held).status, project.paid()) == ("completed", [4])


BREAKS = """
@tool("payment.wire", risk="write_irreversible", approval=False)
def wire():
    record("payment.wire")
    raise ConnectionResetError
"""
WAITS_FOR = {
    "approval": f"step: {pay('pay', 899)}",
    "review": BEFORE_BOSS + "review: {name: boss, ask: Pay}",
    "outcome_unknown": "step: {name: wire, tool: payment.wire}",
    "fallback": f"step: {pay('pay', 13)}\n{TO_A_PERSON}",
}
GOING_AHEAD = [
    ("approval", "approve", None),
    ("approval", "edit", {"amount": 800}),
    ("review", "approve", None),
    ("outcome_unknown", "retry", None),
    ("outcome_unknown", "done", None),
    ("fallback", "retry", None),
    ("fallback", "answer", "paid"),
]


def serve_every_kind(project, setting=""):
    project.write("tools.py", (project.folder / "tools.py").read_text() + BREAKS)
    files = [
        project.write(f"{kind}.yaml", flow_text(text, setting, name=kind)) for kind, text in WAITS_FOR.items()
    ]
    return serve(project, *files, users={"ana": ["requests:decide"], "ben": ["requests:decide"]})


def test_by_default_a_signed_in_user_may_stop_their_own_run_but_not_let_it_go_ahead(project):
    server = serve_every_kind(project)
    ana, ben, operator = server.client("ana"), server.client("ben"), server.client()
    for kind, decision, value in GOING_AHEAD:
        run, before = start(ana, kind), project.effects()
        request_id = run["pending"][0]["id"]
        answer = {"request_id": request_id, "decision": decision, "value": value}
        for refused in (
            decide(ana, request_id, decision, value=value),
            ana.post(f"/{kind}/invoke", json={"input": answer}),
        ):
            assert refused.status_code == 403 and "their own run" in refused.text, (kind, decision)
        assert project.effects() == before
        assert decide(ben, request_id, decision, value=value).status_code == 202
        settled(ana, run["run_id"])
    for kind, decision in zip(WAITS_FOR, ("reject", "reject", "abort", "abort"), strict=True):
        request_id = start(ana, kind)["pending"][0]["id"]
        assert ana.get(f"/api/requests/{request_id}").json()["allowed"] == [decision]
        assert decide(ana, request_id, decision).status_code == 202
    own = start(operator, "approval")
    assert decide(operator, own["pending"][0]["id"], "approve").status_code == 202
    assert (settled(operator, own["run_id"])["status"], project.paid()) == ("completed", [899, 800, 899])


def test_with_self_approval_true_a_signed_in_user_may(project):
    ana = serve_every_kind(project, "self_approval: true").client("ana")
    for kind, decision, value in GOING_AHEAD:
        run = start(ana, kind)
        assert decide(ana, run["pending"][0]["id"], decision, value=value).status_code == 202
        settled(ana, run["run_id"])
    assert (project.paid(), len(project.effects("payment.wire"))) == ([899, 800], 3)


def test_with_self_approval_false_the_operator_says_who_decides_and_no_other_token_may(project):
    server = serve_every_kind(project, "self_approval: false")
    operator, run = server.client(), start(server.client("ana"), "approval")
    request_id = run["pending"][0]["id"]
    assert "say who decides" in decide(operator, request_id, "approve").text
    assert "their own run" in decide(operator, request_id, "approve", by="Ana").text
    for user in ("ana", "ben"):
        assert decide(server.client(user), request_id, "approve", by="cleo").status_code == 422
    assert project.paid() == []
    assert decide(operator, request_id, "approve", by="cleo").status_code == 202
    assert (settled(operator, run["run_id"])["status"], project.paid()) == ("completed", [899])
    assert operator.get(f"/api/requests/{request_id}").json()["decided_by"] == "cleo"


def test_python_and_the_command_line_may_approve_their_own_run_unless_the_flow_says_false(project):
    flow = project.compile(flow_text(WAITS_FOR["approval"]))
    first, second, third, fourth = (only_request(flow.invoke("go", user="ana"), "approval") for _ in "1234")
    flow.decide(first, "approve", by="ana")
    command("decide", second, "approve", "--by", "ana")
    assert project.paid() == [899] * 2

    flow = project.compile(flow_text(WAITS_FOR["approval"], "self_approval: false"))
    for by, why in [(None, "say who decides"), ("ana", "their own run")]:
        with pytest.raises(PermissionDeniedError, match=why):
            flow.decide(third, "approve", by=by)
        assert why in str(command("decide", fourth, "approve", *(["--by", by] if by else []))["error"])
    assert project.paid() == [899] * 2
    flow.decide(third, "approve", by="ben")
    command("decide", fourth, "approve", "--by", "ben")
    assert project.paid() == [899] * 4


NEEDS_PAY = "tool: {name: payment.refund, permission: pay}"


def test_a_run_keeps_only_the_permissions_that_its_user_still_has_when_they_answer(project):
    steps = f"step: [{{name: ask, tool: ask.human, args: {{question: Sure}}}}, {pay('pay', 5)}]"
    flow = project.compile(flow_text(steps, "route: {from: ask, to: pay}", NEEDS_PAY))
    server = serve(project, users={"lost": [], "kept": ["pay"], "gained": ["pay"], "lead": ["runs:manage"]})
    for user, began_with, answerer, pays in [
        ("lost", {"pay"}, "lost", False),
        ("gained", set(), "gained", False),
        ("kept", {"pay"}, "kept", True),
        ("kept", {"pay"}, "lead", True),
    ]:
        client, before = server.client(answerer), project.paid()
        first, second = (flow.invoke("go", user=user, permissions=began_with) for _ in "12")
        assert decide(client, only_request(first, "question"), "answer", value="yes").status_code == 202
        answer = {"request_id": only_request(second, "question"), "decision": "answer", "value": "yes"}
        assert client.post("/test/invoke", json={"input": answer}).status_code == 200
        for run in (first, second):
            assert ("lacks the permission 'pay'" in str(settled(client, run.run_id)["error"])) != pays, user
        assert project.paid() == before + [5, 5] * pays


def test_a_run_keeps_only_the_permissions_that_its_user_still_has_when_they_resume(project):
    routed = f"step: {pay('pay', 5)}\nroute: {{from: clerk, to: pay}}\n{NEEDS_PAY}"
    flow = project.one_agent("echo", routed)
    project.script("clerk", {"status": 401})
    runs = {user: flow.invoke("go", user=user, permissions={"pay"}) for user in ("lost", "kept")}
    project.script("clerk", say())
    server = serve(project, users={"lost": [], "kept": ["pay"]})
    for user, paid in [("lost", []), ("kept", [5])]:
        client, run_id = server.client(user), runs[user].run_id
        assert client.post(f"/api/runs/{run_id}/resume").status_code == 202
        assert ("lacks the permission 'pay'" in str(settled(client, run_id)["error"])) != bool(paid)
        assert project.paid() == paid


async def test_an_mcp_session_is_not_for_a_token_of_the_same_user_with_other_permissions(project):
    project.compile(flow_text(f"step: {pay('pay', 5)}", NEEDS_PAY))
    server = Server(project, ["mcp", "flow.yaml", "--http"], {"ana": ["pay"], "default/ana": []})
    params = {"name": "payment_refund", "arguments": {"order_id": "A", "amount": 5}}
    body = {"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": params}
    async with mcp_session(server, "ana") as session:
        await session.list_tools()
        headers = {"mcp-session-id": session.id, "accept": "application/json, text/event-stream"}
        for token, status, paid in [("default/ana", 404, []), ("ana", 200, [5])]:
            response = server.client(token).post("/mcp", json=body, headers=headers)
            assert (response.status_code, project.paid()) == (status, paid)


FREE = "tool: {name: payment.refund, approval: false}"
ROUND_A_REVIEW = f"""{FREE}\n{BOSS}route:
  - {{from: risk, to: boss, condition: risk.result.score > 5}}
  - {{from: risk, to: pay}}
  - {{from: boss, to: pay, condition: {APPROVED}}}"""
INTO_A_RULE = "tool: {name: payment.refund, approval: risk.result.score > 5, approver: sign}\nroute: {from: risk, to: pay}"


@pytest.mark.parametrize("guard", [ROUND_A_REVIEW, INTO_A_RULE], ids=["review", "rule"])
@pytest.mark.parametrize(
    "failing", ["tool: down", "flow: inner.yaml, args: {input: go}"], ids=["step", "sub-flow"]
)
def test_an_answer_that_could_lead_round_a_guard_needs_its_approver(project, guard, failing):
    @tool("down", risk="read_only")
    def down():
        raise ToolError("down")

    to_a_person = "fallback: {when: tool_error, action: notify.human}"
    project.write("inner.yaml", flow_text("step: {name: look, tool: down}", to_a_person, name="inner"))
    steps = f"start: risk\nstep: [{{name: risk, {failing}}}, {pay('pay', 5)}]"
    flow = project.compile(flow_text(steps, to_a_person, guard), tools=[down])
    request = only_request(flow.invoke("go"), "fallback")
    with pytest.raises(PermissionDeniedError, match="sign"):
        flow.decide(request, "answer", {"score": 0}, by="clerk")
    assert project.paid() == []
    assert flow.decide(
        request, "answer", {"score": 0}, **SIGNER
    ).status == "completed" and project.paid() == [5]


def test_spaces_do_not_say_who_decides(project):
    flow = project.compile(flow_text("self_approval: false", f"step: {pay('pay', 900)}"))
    with pytest.raises(HandrailError, match="say who decides"):
        flow.decide(only_request(flow.invoke("go"), "approval"), "approve", by=" ")
