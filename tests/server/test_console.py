"""The web console, in headless Chromium, against a real server and the scripted model."""

import json
import re
import shutil
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright
from support.project import ROOT, call, require_program, say
from support.serving import serve

import handrail

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]
PHONE = {"width": 375, "height": 720}
HTML = "<img src=x onerror=alert(1)><b>bold</b>"
CLERK = """
flow: desk
agent:
  - {name: clerk, system: clerk, tools: [order.query, payment.refund, echo, gate.wait, ask.human]}
"""


@pytest.fixture(scope="module")
def browser():
    require_program("chromium")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser, project):
    """Opens pages. Afterwards, none may have logged an error or asked another host for anything."""
    contexts, faults = [], []

    def open_page(link, expected_errors="^$", **options):
        contexts.append(browser.new_context(**{"locale": "en-US"} | options))
        page, origin = contexts[-1].new_page(), re.match(r"http://[^/]+/", link)[0]
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        page.on(
            "console",
            lambda said: (
                said.type != "error" or re.search(expected_errors, said.text) or faults.append(said.text)
            ),
        )
        page.goto(link)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def desk(project, *turns, flow=CLERK, **options):
    project.write("flow.yaml", flow)
    project.script("clerk", *turns)
    return serve(project, **options)


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            return
    pytest.fail(f"Tab never reaches {text}")


def expect_status(page, text):
    expect(page.locator(".standing .badge").last).to_have_text(text)


def test_a_refund_is_edited_and_approved_in_the_chat(project, visit):
    project.example("refund")
    project.write("flow.yaml", (project.folder / "flow.yaml").read_text() + "self_approval: true\n")
    page = visit(
        serve(project, users={"ana": ["payment:refund", "requests:decide"]}).link_for("ana"),
        expected_errors="422",
    )
    expect(page.get_by_role("complementary")).to_contain_text("Needs approval if args.amount > 500")
    press(page, "Order A-1002 never came.")
    page.keyboard.press("Enter")

    expect(page.locator(".tool h3")).to_have_text("Espresso machine")  # the flow's own renderer
    expect(page.locator(".request")).to_contain_text("The rule args.amount > 500 applies")
    expect(page.locator(".request dd")).to_have_text(["A-1002", "899"])
    press(page, "Edit")
    for typed, complaint in (
        ("899", "Nothing is changed"),
        ("lots", "amount: Enter a number"),
        ("-5", "does not fit"),
    ):
        page.get_by_label("amount").fill(typed)
        press(page, "Approve with changes")
        expect(page.locator(".request .alert")).to_contain_text(complaint)
    page.get_by_label("amount").fill("450.50")
    with page.expect_request("**/decision") as sent:
        press(page, "Approve with changes")
    assert sent.value.post_data_json == {"decision": "edit", "value": {"amount": 450.5}}

    expect_status(page, "Completed")
    expect(page.get_by_text("so we have made a refund")).to_have_count(1)
    assert project.query("SELECT order_id, cents FROM refunds", project.folder / "shop.db") == [
        ("A-1002", 45050)
    ]

    page.get_by_role("link", name="Details").click()
    expect(page.locator(".node[data-state=done] .name")).to_have_text(
        ["Start", "triage", "cashier", "closer", "End"]
    )
    page.get_by_label("All fallbacks").check()
    expect(page.locator(".edge.fallback:not(.taken)")).to_have_count(3)
    expect(page.locator(".timeline")).to_contain_text("ana decides Approved with changes")
    page.get_by_role("link", name="Tools").click()
    expect(page.locator(".bars").first.locator("li")).to_have_count(5)


def test_the_operator_is_asked_who_decides_where_the_flow_forbids_self_approval(project, visit):
    large = call("payment.refund", order_id="B", amount=899)
    server = desk(project, large, say(), flow=CLERK + "self_approval: false\n")
    page = visit(server.link, expected_errors="403")
    send(page, "Refund B")
    press(page, "Approve")
    expect(page.locator(".request .alert")).to_contain_text("say who decides")
    assert project.paid() == []
    page.get_by_label("Who decides").fill("cleo")
    with page.expect_request("**/decision") as sent:
        press(page, "Approve")
    expect_status(page, "Completed")
    request = server.client().get(sent.value.url.removesuffix("/decision")).json()
    assert (request["decided_by"], project.paid()) == ("cleo", [899])


def test_a_reload_in_mid_run_loses_nothing_and_stop_cancels(project, visit):
    first = call("order.query", order_id="A") | say("Let me look.")
    page = visit(desk(project, first, call("gate.wait") | say("One moment."), say("It cost 199.")).link)
    project.script("clerk", call("payment.refund", order_id="B", amount=899), message="Refund")
    send(page, "What did A cost?")
    expect(page.locator(".tool .badge")).to_have_text(["Done", "Running"])
    page.get_by_label("Message").fill("Refund")
    before = page.locator(".transcript").inner_text()

    page.reload()
    expect(page.locator(".transcript")).to_have_text(before, use_inner_text=True)
    expect(page.get_by_label("Message")).to_have_value("Refund")
    project.write("open", "")
    expect_status(page, "Completed")
    expect(page.locator(".speech .text, .tool summary code")).to_have_text(
        ["Let me look.", "order.query", "One moment.", "gate.wait", "It cost 199."]
    )
    assert len(project.effects()) == 2

    page.get_by_label("Message").press("Shift+Enter")
    page.get_by_label("Message").dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    assert "\n" in page.get_by_label("Message").input_value()
    page.keyboard.press("Enter")
    expect_status(page, "Waiting for a person")
    expect(page.locator(".turn")).to_have_count(2)
    press(page, "Stop")
    expect_status(page, "Cancelled")
    expect(page.locator(".request button")).to_have_count(0)
    assert project.paid() == []


def test_html_is_text_and_arguments_are_exact(project, visit):
    project.write("console.js", "export const renderers = {echo() { throw new Error('broken'); }};")
    value = {
        "__proto__": HTML,
        "constructor": 2**63 + 1,
        "code": "007",
        "name": "a\u202eb",
        "long": "x" * 3000,
    }
    flow = CLERK + "tool: [{name: echo, approval: true}]"
    page = visit(desk(project, call("echo", value=value), say(HTML), flow=flow).link)
    send(page, HTML)
    shown = [HTML, str(2**63 + 1), "007", "aU+202Eb", "x" * 3000]
    expect(page.locator(".request dd dd")).to_have_text(shown)
    press(page, "Edit")
    page.get_by_label("value").fill(page.get_by_label("value").input_value().replace("007", "008"))
    press(page, "Approve with changes")
    expect_status(page, "Completed")
    assert project.effects("echo") == [{"value": value | {"code": "008"}}]
    for place in (".message", ".result", ".speech", ".threads"):
        expect(page.locator(place)).to_contain_text(HTML)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_chat_goes_on_when_someone_else_approves_by_keyboard(project, visit):
    flow = CLERK + "tool: [{name: payment.refund, approver: lead}]"
    turns = call("payment.refund", order_id="B", amount=899), say("Paid.")
    server = desk(project, *turns, flow=flow, users={"ana": [], "ben": ["lead"]})
    ana = visit(server.link_for("ana"))
    send(ana, "Refund B")
    expect(ana.locator(".request")).to_contain_text("Waiting for someone with lead.")

    ben = visit(server.link_for("ben"))
    expect(ben).to_have_title("(1) Chat · Handrail")
    tab_to(ben, "Inbox1")
    ben.keyboard.press("Enter")
    expect(ben.locator(".request.open")).to_be_visible()
    tab_to(ben, "Reject")
    ben.keyboard.press("Enter")
    ben.keyboard.type("Hmm")
    with ben.expect_response(re.compile(r"api/requests/\w+$")):
        ben.evaluate("dispatchEvent(new Event('focus'))")  # which polls
    expect(ben.get_by_label("Reason")).to_be_focused()
    expect(ben.get_by_label("Reason")).to_have_value("Hmm")
    ben.keyboard.press("Escape")
    tab_to(ben, "Approve")
    ben.keyboard.press("Enter")

    expect_status(ana, "Completed")
    expect(ana.locator(".request")).to_contain_text("by ben")
    assert project.paid() == [899]


def test_every_other_kind_of_request_is_answered(project, visit):
    project.write(
        "bank.py",
        """
        from handrail import tool

        @tool("wire", risk="write_irreversible", approval=False)
        def wire():
            raise ConnectionError("the line went dead")
        """,
    )
    flow = """
        flow: desk
        tool: [{name: wire, python: "bank.py:wire"}]
        agent:
          - {name: clerk, system: clerk, tools: [ask.human, wire]}
          - {name: judge, system: judge, output: {fair: boolean, code: string, score: integer}}
        review: [{name: boss, ask: Is this fine?}]
        route: [{from: clerk, to: judge}, {from: judge, to: boss}]
        fallback: [{when: agent_error, action: notify.human}]
    """
    project.script("judge", {"status": 400})
    server = desk(project, call("ask.human", question="Which account?"), call("wire"), say(), flow=flow)
    page = visit(server.link)
    send(page, "Pay")
    page.get_by_label("Your answer").fill("42")
    press(page, "Send the answer")
    press(page, "It happened")
    page.get_by_label("Its result").fill('{"sent": true}')
    press(page, "Confirm that it happened")
    press(page, "Answer for it")
    page.get_by_label("fair").select_option(label="No")
    page.get_by_label("code").fill("007")
    page.get_by_label("score").fill("3")
    press(page, "Send the answer")
    press(page, "Reject")
    page.get_by_label("Comment").fill("Too low")
    press(page, "Confirm rejection")
    expect_status(page, "Completed")

    client = server.client()
    run_id = client.get("/api/runs").json()["runs"][0]["run_id"]
    requests = client.get(f"/api/runs/{run_id}/trace").json()["requests"]
    assert {request["kind"]: (request["decision"], request["value"]) for request in requests} == {
        "question": ("answer", "42"),
        "outcome_unknown": ("done", {"sent": True}),
        "fallback": ("answer", {"fair": False, "code": "007", "score": 3}),
        "review": ("reject", "Too low"),
    }


def test_every_page_fits_a_phone_in_chinese(project, visit):
    rows = [{f"column_{n}": "wide" * 5 for n in range(6)}] * 2
    flow = CLERK + "input: {工单号: string}"
    turns = call("echo", value=rows), call("payment.refund", order_id="B" * 200, amount=899)
    page = visit(desk(project, *turns, flow=flow).link, locale="zh-CN", viewport=PHONE)

    def expect_to_fit(text):
        expect(page.locator("main").get_by_text(text).locator("visible=true").first).to_be_visible()
        overflows = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.className)"
        assert page.locator("html, main, .history, .inbox > *").evaluate_all(overflows) == []

    page.get_by_label("工单号").fill("T-1")
    press(page, "发送")
    expect_to_fit("此次调用符合审批条件")
    expect(page.locator(".result tbody tr")).to_have_count(2)
    for link, text in (
        ("API", "/api/runs"),
        ("工具", "调用趋势"),
        ("待办", "T-1"),
        ("T-1", "批准"),
        ("查看运行", "时间线"),
    ):
        page.get_by_role("link", name=link).click()
        expect_to_fit(text)
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "取消运行")
    expect(page.locator("h1 .badge")).to_have_text("已取消")
    page.get_by_role("link", name="运行").first.click()
    expect_to_fit("T-1")

    press(page, "English")
    expect(page.locator("h1")).to_have_text("Runs")


def test_signing_in_and_recovering_from_failures(project, visit):
    server = desk(project, say("Hello."))
    page = visit(f"{server.url}/", expected_errors="401|404|ERR_FAILED")
    page.get_by_label("Access token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    page.get_by_label("Access token").fill(server.token)
    press(page, "Sign in")

    expect(page.get_by_label("Message")).to_be_visible()  # a route set in mid-reload can be missed
    page.route("**/api/runs", lambda route: (route.fetch(), route.abort()), times=1)
    send(page, "Hi")
    expect(page.locator(".composer .alert")).to_have_text("The server cannot be reached.")
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("Hi")
    press(page, "Send")
    expect_status(page, "Completed")
    assert len(server.client().get("/api/runs").json()["runs"]) == 1

    project.script("clerk", {"status": 400}, say("Back again."), in_order=True)
    send(page, "Still there?")
    expect(page.locator(".standing .alert")).to_contain_text("HTTP 400")
    press(page, "Resume")
    expect(page.locator(".speech .text")).to_have_text(["Hello.", "Back again."])

    page.goto(f"{server.url}/#/runs/no%2Fsuch")
    expect(page.locator(".alert")).to_contain_text("Not found.")
    press(page, "Sign out")
    expect(page.get_by_label("Access token")).to_be_visible()


def test_a_stranger_to_the_host_app_is_told_to_sign_in_there(project, visit):
    host = FastAPI()
    handrail.mount(host, project.one_agent(), path="/handrail", identify=lambda request: None)
    listener = project.enter_context(socket.create_server(("127.0.0.1", 0)))
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, loop="asyncio", ws="none"))
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    link = f"http://127.0.0.1:{listener.getsockname()[1]}/handrail/"
    serving.start()
    project.callback(serving.join)
    project.callback(setattr, server, "should_exit", True)
    page = visit(link, expected_errors="401")
    expect(page.get_by_text("Sign in to the application that this page belongs to")).to_be_visible()
    expect(page.get_by_label("Access token")).to_have_count(0)


def test_a_run_from_elsewhere_and_text_that_is_streamed_twice(project, visit):
    server = desk(project, say("From Python."))
    run = project.compile().invoke("Hi", user="operator", thread="t/1")
    page = visit(server.link)
    page.get_by_role("link", name="Hi").click()
    expect(page.locator(".message, .speech")).to_have_text(["Hi", "From Python."])

    events = [
        ("token", {"visit": "1", "text": "Kept"}),
        ("node_started", {}),
        ("token", {"visit": "1", "text": " before a crash"}),
        ("run_started", {"resumed": True}),
        ("token", {"visit": "2", "text": "Tried again"}),
        ("token", {"visit": "1", "text": " whole"}),
        ("retry", {"visit": "2"}),
        ("token", {"visit": "2", "text": "Second"}),
        ("run_finished", {"run": run.as_data()}),
    ]
    body = "".join(
        f"event: {kind}\ndata: {json.dumps({'kind': kind, 'data': data})}\n\n" for kind, data in events
    )
    page.route("**/events", lambda route: route.fulfill(body=body, content_type="text/event-stream"))
    page.reload()
    expect(page.locator(".speech")).to_have_text(["Kept whole", "Second", "From Python."])


def test_every_text_has_its_chinese():
    console = ROOT / "server" / "console"
    sources = "".join(path.read_text(encoding="utf-8") for path in console.rglob("*.js"))
    entries = re.findall(
        r'^  (?:"(.+?)"|(\w+)):\s', (console / "lib/zh.js").read_text(encoding="utf-8"), re.M
    )
    assert set(re.findall(r'\bt\(\s*"(.+?)"', sources)) == {quoted or bare for quoted, bare in entries}
