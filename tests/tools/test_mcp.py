import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support.bank import Bank
from support.project import call, require_program, say, together, wait_until

import handrail

TRANSPORTS = ["stdio", "sse", "http"]
EVERYTHING = '{name: "bank.*", mcp: "bank/*", risk: from_server}'


def with_bank(project, bank, tools=EVERYTHING, **keys):
    return project.one_agent('"bank.*"', f"mcp: [{bank.entry(**keys)}]\ntool: [{tools}]")


def data(project):
    return [json.loads(told)["data"] for told in project.told()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_page_of_tools_and_every_kind_of_result(project, transport):
    flow = with_bank(project, Bank(project, transport))
    calls = [
        call("bank.ship", to={"city": "Oslo", "floor": "2"}, config="c", runtime="r"),
        call("bank.ship", to={"floor": 1}),
    ]
    calls += [call(f"bank.{name}") for name in ("json_text", "picture", "broken")]
    project.script("clerk", together(*calls), call("bank.pay", amount=5), say())
    (request,) = flow.invoke("go").pending
    assert len(project.offered()) == 7 and request.tool == "bank.pay"
    assert flow.decide(request.id, "approve").status == "completed"
    image = {"type": "image", "data": "[binary data, not shown]", "mimeType": "image/png"}
    assert data(project) == ["Oslo/2/c/r", None, {"fee": 7}, ["a receipt", image], None, {"paid": 5}]
    assert "to: 'city' is a required property" in project.told()[1] and "no such account" in project.told()[4]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_server_killed_in_mid_write_hangs_nothing_and_the_next_run_works(project, transport):
    bank = Bank(project, transport)
    flow = with_bank(project, bank, "{name: bank.pay, mcp: bank/pay, risk: write_reversible, timeout: 10m}")
    project.script("clerk", call("bank.pay", amount=1, linger=600), say())
    threading.Thread(
        target=lambda: os.kill(wait_until(lambda: project.effects("pay"))[0]["pid"], signal.SIGKILL)
    ).start()
    (request,) = flow.invoke("go").pending
    assert request.kind == "outcome_unknown" and "was lost" in request.reason
    for amount in (2, 3):  # the second time, the server dies while nothing is going on
        wait_until(lambda: is_gone(project.effects("pay")[-1]["pid"]))
        bank.start()
        project.script("clerk", call("bank.pay", amount=amount), say())
        assert flow.invoke("go").status == "completed"
        os.kill(project.effects("pay")[-1]["pid"], signal.SIGKILL)
    assert [args["amount"] for args in project.effects("pay")] == [1, 2, 3]


def test_a_write_that_times_out_is_not_sent_again_and_its_late_result_counts(project):
    flow = with_bank(
        project,
        Bank(project, "stdio"),
        "{name: bank.pay, mcp: bank/pay, risk: write_reversible, timeout: 100ms}",
    )
    project.script("clerk", call("bank.pay", amount=1, linger=2), say())
    run = flow.invoke("go")
    assert run.pending[0].kind == "outcome_unknown"
    wait_until(lambda: not flow.get(run.run_id).pending)
    assert (
        flow.resume(run.run_id).status == "completed"
        and data(project) == [{"paid": 1}]
        and len(project.effects()) == 1
    )


@pytest.mark.parametrize(
    ("rules", "status", "calls"),
    [
        ("", "waiting_human", 1),
        (", clean_errors: true", "completed", 1),
        (", idempotent: true", "waiting_human", 3),
    ],
)
def test_an_error_from_a_write_is_an_unknown_outcome_unless_declared_clean(project, rules, status, calls):
    flow = with_bank(
        project, Bank(project, "stdio"), f"{EVERYTHING}, {{name: bank.pay, approval: false{rules}}}"
    )
    project.script("clerk", call("bank.pay", amount=13), say())
    assert flow.invoke("go").status == status
    assert [args["key"] for args in project.effects("pay")] == [project.effects("pay")[0]["key"]] * calls


def test_two_servers_keep_their_sessions_their_environments_and_their_same_named_tools_apart(project):
    project.monkeypatch.setenv("BANK_SECRET", "s3cret")
    bank = Bank(project, "stdio")
    servers = [bank.entry("one", env={"BANK_KEY": "${BANK_SECRET}"}, identity=True), bank.entry("two")]
    tools = [f"{{name: {name}.who, mcp: {name}/whoami, risk: read_only}}" for name in ("one", "two")]
    flow = project.one_agent("one.who, two.who", f"mcp: [{', '.join(servers)}]\ntool: [{', '.join(tools)}]")
    project.script("clerk", together(call("one.who"), call("two.who")), say())
    flow.invoke("go", tenant="acme", user="ana")
    one, two = data(project)
    assert (one["env"], two["env"]) == ({"BANK_KEY": "s3cret"}, {})
    assert (one["meta"]["tenant"], one["meta"]["user"], list(two["meta"])) == (
        "acme",
        "ana",
        ["idempotency_key"],
    )
    flow.batch(["go"] * 3)
    assert [who["pid"] for who in data(project)] == [one["pid"], two["pid"]]
    flow.close()
    assert is_gone(one["pid"]) and is_gone(two["pid"])


@pytest.mark.parametrize("transport", ["sse", "http"])
def test_each_tenant_sends_its_own_headers(project, transport):
    project.monkeypatch.setenv("ACME_KEY", "acme-key")
    headers = {"acme": {"X-Key": "${ACME_KEY}"}, "zen": {"X-Key": "zen-key"}}
    flow = with_bank(project, Bank(project, transport), tenant_headers=headers)
    project.script("clerk", call("bank.whoami"), say())
    for tenant in ("acme", "zen", "acme"):
        flow.invoke("go", tenant=tenant)
        assert data(project)[0]["key"] == f"{tenant}-key"
    assert "no tenant_headers for 'third'" in flow.invoke("go", tenant="third").error


def test_wildcards_bind_when_a_run_starts(project):
    flow = with_bank(project, Bank(project, "stdio"))
    project.script("clerk", call("bank.grow"), call("bank.pay", amount=1), say())
    flow.decide(flow.invoke("go").pending[0].id, "approve")
    assert "bank_grown" not in project.offered()
    project.script("clerk", call("bank.grown"), say())
    flow.invoke("go")
    assert data(project) == ["new"]


def test_a_tool_with_its_own_entry_does_not_also_come_in_through_a_wildcard(project):
    with_bank(
        project,
        Bank(project, "stdio"),
        f"{EVERYTHING}, {{name: guarded, mcp: bank/pay, risk: write_irreversible}}",
    ).invoke("go")
    assert "bank_pay" not in project.offered() and "bank_ship" in project.offered()


@pytest.mark.parametrize(
    ("server", "error"),
    [
        ("command: no-such-program", "its command was not found"),
        ("command: python, args: [-c, pass]", "it closed the connection"),
        (
            "command: python, args: [silent.py], connect_timeout: 500ms",
            "did not answer within its connect_timeout",
        ),
    ],
)
def test_a_server_that_does_not_start_is_named_and_leaves_no_process(project, server, error):
    project.write("silent.py", "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)")
    run = project.one_agent(
        "t", f"mcp: {{name: s, {server}}}\ntool: {{name: t, mcp: s/t, risk: read_only}}"
    ).invoke("go")
    assert run.status == "failed_retryable" and error in run.error
    assert not Path("pid").exists() or is_gone(int(Path("pid").read_text()))


@pytest.mark.parametrize(
    "ending",
    ["asyncio.run(flow.ainvoke('go'))", "flow.invoke('go')", "flow.invoke('go'); os.kill(os.getpid(), 9)"],
)
def test_no_server_outlives_a_program_that_forgets_to_close(project, ending):
    with_bank(project, Bank(project, "stdio"))
    project.script("clerk", call("bank.whoami"), say())
    program = f"import asyncio, os, handrail; flow = handrail.compile('flow.yaml'); {ending}"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
    wait_until(lambda: is_gone(data(project)[0]["pid"]), 20)


def test_one_flow_keeps_working_from_one_event_loop_to_the_next(project):
    flow = with_bank(project, Bank(project, "stdio"))
    project.script("clerk", call("bank.whoami"), say())
    assert [asyncio.run(flow.ainvoke("go")).status for _ in range(2)] == ["completed"] * 2


def test_check_with_connect_holds_the_flow_against_the_server(project):
    project.write(
        "flow.yaml",
        f"""
        flow: f
        mcp: [{Bank(project, "stdio").entry()}]
        tool:
          - {EVERYTHING}
          - {{name: pay, mcp: bank/pay, risk: write_irreversible, approval: args.amuont > 5}}
          - {{name: who, mcp: bank/whoam, risk: read_only}}
        agent: {{name: a, tools: [pay, who, bank.shipp]}}
        step: {{name: s, tool: bank.ship, args: {{to: {{town: Oslo}}}}}}
        route: {{from: a, to: s}}
    """,
    )
    assert handrail.check("flow.yaml") == []
    hints = [diagnostic.hint for diagnostic in handrail.check("flow.yaml", connect=True)]
    assert hints == [
        "did you mean 'amount'?",
        "did you mean 'whoami'?",
        "did you mean 'bank.ship'?",
        "it takes: city, floor",
    ]


@pytest.fixture(scope="module")
def npm_servers(tmp_path_factory):
    require_program("npm")
    folder = tmp_path_factory.mktemp("npm")
    packages = [f"@modelcontextprotocol/server-{name}" for name in ("everything", "filesystem")]
    subprocess.run(
        ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", "--ignore-scripts", *packages],
        check=True,
    )
    return folder / "node_modules" / ".bin"


def test_it_works_with_npms_reference_servers(project, npm_servers):
    note = project.write("docs/note.txt", "first")
    flow = project.compile(f"""
        flow: f
        mcp:
          - {{name: all, command: {npm_servers}/mcp-server-everything}}
          - {{name: files, command: {npm_servers}/mcp-server-filesystem, args: [./docs]}}
        tool:
          - {{name: "all.*", mcp: "all/*", risk: read_only}}
          - {{name: "files.*", mcp: "files/*", risk: from_server}}
        agent: {{name: a, system: clerk, tools: ["all.*", "files.*"]}}
    """)
    read = call("files.read_text_file", path=str(note))
    reads = [
        call("all.get-sum", a=2, b="3"),
        call("all.get-structured-content", location="Chicago"),
        call("all.get-tiny-image"),
        read,
    ]
    project.script(
        "clerk",
        together(*reads),
        together(call("files.write_file", path=str(note), content="second"), read),
        say(),
    )
    (request,) = flow.invoke("go").pending
    assert (request.tool, note.read_text()) == ("files.write_file", "first")
    assert flow.decide(request.id, "approve").status == "completed"
    total, weather, image, before, _, after = data(project)
    assert "5" in total and "temperature" in weather and image[1]["mimeType"] == "image/png"
    assert (before["content"], after["content"]) == ("first", "second")


def test_a_flow_that_is_dropped_without_close_stops_its_servers(project, caplog):
    with_bank(project, Bank(project, "stdio"))
    project.script("clerk", call("bank.whoami"), say())
    assert handrail.compile(project.folder / "flow.yaml").invoke("go").status == "completed"

    def is_collected():
        gc.collect()
        return is_gone(data(project)[0]["pid"])

    wait_until(is_collected, 40)
    assert "Task was destroyed" not in caplog.text
