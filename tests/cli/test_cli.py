import json
import signal
import subprocess
import sys

import pexpect
import pytest
from support.project import HANDRAIL, ROOT, call, say, wait_until

AS_ANA = ["--user", "ana", "--permission", "payment:refund"]


@pytest.fixture
def shop(project):
    project.example("refund")
    return lambda: [
        cents for (cents,) in project.query("SELECT cents FROM refunds", project.folder / "shop.db")
    ]


def test_a_large_refund_waits_and_a_new_process_pays_it_once(project, shop):
    waiting = project.json("run", "flow.yaml", "A-1002 never came", *AS_ANA, expect=3)
    assert list(waiting) == [
        "run_id",
        "status",
        "output",
        "results",
        "pending",
        "error",
        "error_code",
        "error_values",
        "usage",
    ]
    (request,) = waiting["pending"]
    assert (request["kind"], request["tool"], request["args"]) == (
        "approval",
        "payment.refund",
        {"order_id": "A-1002", "amount": 899},
    )
    assert request["id"] in project.cli("decide", waiting["run_id"], "approve", expect=2).stderr
    assert shop() == []
    assert "use approve, edit, reject" in project.cli("decide", request["id"], "retry", expect=2).stderr
    project.monkeypatch.chdir(ROOT)
    assert project.json("decide", request["id"], "approve", "--by", "ben")["status"] == "completed"
    assert (
        "already answered 'approve' by ben"
        in project.json("decide", request["id"], "approve", expect=1)["error"]
    )
    assert shop() == [89900]
    shown = project.cli("show", waiting["run_id"]).stdout
    assert all(fact in shown for fact in ("completed", "ana", "payment.refund", "approve", "ben"))
    assert [run["run_id"] for run in project.json("runs")["runs"]] == [waiting["run_id"]]
    assert project.cli("runs", "--status", "waiting_human").stdout == "No runs.\n"


def test_with_the_model_down_the_run_waits_and_retry_finishes_it(project, shop):
    project.script("You pay refunds", {"status": 503})
    waiting = project.cli("run", "flow.yaml", "-", *AS_ANA, stdin="A-1001 is cracked\n", expect=3)
    assert waiting.stdout == "" and "triage calls parcel.track" in waiting.stderr
    del project.model.script.parts[0]
    request_id = waiting.stderr.partition("handrail decide ")[2].split()[0]
    assert (
        project.cli("decide", request_id, "retry").stdout
        == "We are sorry about the casserole. Your money is on its way back.\n"
    )
    assert shop() == [19900]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_process_stopped_between_agents_goes_on_and_repeats_no_write(project, shop, how):
    project.script("You close tickets", say() | {"delay": 60})
    process = project.start("run", "flow.yaml", "A-1001 is cracked", "--run-id", "r", *AS_ANA)
    wait_until(
        lambda: any("You close" in request["messages"][0]["content"] for request in project.model.requests)
    )
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    del project.model.script.parts[0]
    asked = len(project.model.requests)
    if how == signal.SIGKILL:
        assert "resume with force" in project.cli("resume", "r", expect=1).stderr
    assert project.json("resume", "r", *["--force"] * (how == signal.SIGKILL))["status"] == "completed"
    assert (shop(), len(project.model.requests) - asked) == ([19900], 2)
    assert project.query("SELECT COUNT(*) FROM messages", project.folder / "shop.db") == [(1,)]


def test_at_a_terminal_it_asks_on_the_spot(project, shop):
    terminal = pexpect.spawn(
        HANDRAIL[0], [*HANDRAIL[1:], "run", "flow.yaml", "A-1002", *AS_ANA], encoding="utf-8", timeout=60
    )
    terminal.expect_exact('"amount": 899}')
    for value, reply in [('{"amount": "lots"}', "does not fit"), ('{"amount": 450}', "completed")]:
        terminal.expect("Your decision")
        terminal.sendline("edit")
        terminal.expect("Arguments to change")
        terminal.sendline(value)
        terminal.expect(reply)
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert (terminal.exitstatus, shop()) == (0, [45000])


def test_text_from_models_and_tools_cannot_drive_the_terminal_or_spoil_the_json(project):
    nasty = "\x1b[2J\x9b[bold]x[/bold] \ud83d"
    project.write(
        "noisy.py",
        "print('importing')\ndef shout(value):\n    print('shouting')\n    __import__('os').system('echo child')\n    return value",
    )
    project.one_agent("shout", 'tool: {name: shout, python: "noisy.py:shout", risk: read_only}')
    project.script("clerk", call("shout", value=nasty), say(nasty))
    plain, as_json = (
        project.cli("run", "flow.yaml", "hi", "--run-id", "r"),
        project.cli("run", "flow.yaml", "hi", "--json"),
    )
    assert json.loads(as_json.stdout)["output"] == nasty
    assert plain.stdout == "\\x1b[2J\\x9b[bold]x[/bold] \\ud83d\n"
    assert not {"\x1b", "\x9b"} & set(plain.stderr + as_json.stdout + project.cli("show", "r").stdout)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "nowhere.yaml", "hi"], 2, "cannot read nowhere.yaml"),
        (["run", "typed.yaml", "hi"], 2, "INPUT must be JSON"),
        (["run", "typed.yaml", '{"m": 1}'], 2, "m: unknown name (known: n)"),
        (["run", "broken.yaml", "hi"], 1, "broken.yaml:1:33: error[unknown-tool]"),
        (["show", "r"], 1, "there is no database"),
        (["run"], 2, "Missing argument"),
    ],
)
def test_a_mistake_gets_a_sentence_and_a_status(project, arguments, status, message):
    project.write("typed.yaml", "{flow: f, input: {n: number}, step: {name: s, tool: echo}}")
    project.write("broken.yaml", "{flow: f, step: {name: s, tool: ech}}")
    assert message in project.cli(*arguments, expect=status).stderr
    assert not project.db.exists()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["check", "flow.yaml"], ["tools", "flow.yaml"], ["runs"], ["show", "r"]]
)
def test_quick_commands_import_no_langchain(project, arguments):
    project.script("clerk", say())
    project.one_agent().invoke("hi", run_id="r")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *HANDRAIL[1:], *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "typer" in done.stderr and not any(
        heavy in done.stderr for heavy in ("langchain", "langgraph", "openai")
    )


def test_the_demo_says_that_it_is_scripted_and_pays_each_refund_once():
    output = subprocess.run(
        [sys.executable, "flows/refund/demo.py"], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert "scripted" in output.splitlines()[0]
    assert "Refunds in the shop's database: 199 for A-1001, 899 for A-1002\n" in output
