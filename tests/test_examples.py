"""The flows that ship with the project, and what the docs show."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from typing import get_args

import jsonschema
import pytest
import yaml
from support.project import ROOT, call, result, say

import handrail
from handrail.compiler.language.schema import NESTED, SECTIONS, FlowEntry, json_schema
from handrail.compiler.report import Code
from handrail.evaluation.script import Script

FLOWS = sorted(
    path for path in [*ROOT.glob("flows/*/*.yaml"), ROOT / "cli/starter/flow.yaml"] if len(path.suffixes) == 1
)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.name}-{n}": text
    for page in PAGES
    for n, text in enumerate(re.findall(r"(?s)```yaml\n(.*?)```", page.read_text("utf-8")))
    if not text.startswith(("# keys.yaml", "# flow.test.yaml", "# flow.yaml"))
}


@pytest.mark.parametrize("path", FLOWS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_shipped_flow_has_no_warning_and_fits_the_editor_schema(path):
    assert handrail.check(path) == []
    jsonschema.validate(yaml.safe_load(path.read_bytes()), json_schema())


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_yaml_example_in_the_docs_is_a_sound_flow(project, name):
    """Each uses the tools of flows/refund, or of the folder that its first line names."""
    folder = re.match(r"# flows/(\w+)", EXAMPLES[name])
    project.example(folder[1] if folder else "refund")
    assert handrail.check(project.write("example.yaml", EXAMPLES[name])) == []
    jsonschema.validate(yaml.safe_load(EXAMPLES[name]), json_schema())


def test_the_docs_name_every_key_and_diagnostic_and_their_links_work():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    keys = {
        info.alias or name
        for model in (FlowEntry, *NESTED.values(), *SECTIONS.values())
        for name, info in model.model_fields.items()
    }
    assert [key for key in keys if f"`{key}`" not in text] == []
    assert re.findall(r"(?m)^\| `([a-z-]+)`", (ROOT / "docs/diagnostics.md").read_text("utf-8")) == list(
        get_args(Code)
    )
    for page in PAGES:
        assert all(
            (page.parent / link).exists() for link in re.findall(r"\]\(([\w./-]+)", page.read_text("utf-8"))
        )


def test_inventory_advice_drafts_every_order_or_none(project):
    project.example("inventory")
    flow, ana = project.compile(), {"user": "ana", "claims": {"warehouses": ["north"]}}

    def drafts():
        return sorted(json.loads(path.read_text())["sku"] for path in project.folder.glob("drafts/*"))

    run = flow.invoke({"warehouse": "north"}, **ana)
    assert (drafts(), run.pending[0].args["quantity"]) == (["KETTLE"], 288)
    assert len(flow.decide(run.pending[0].id, "approve").output) == 2 and drafts() == ["KETTLE", "MUG"]
    shutil.rmtree(project.folder / "drafts")
    project.script(
        "You plan",
        result(orders=[{"sku": "KETTLE", "quantity": 10}, {"sku": "MUG", "quantity": 7}], advice=""),
    )
    run = flow.invoke({"warehouse": "north"}, **ana)
    assert run.status == "failed_final" and "Undone: purchase.draft" in run.error and drafts() == []
    assert "was refused" in flow.invoke({"warehouse": "south"}, **ana).error


def test_a_reply_is_rewritten_reviewed_and_sent(project):
    project.example("replies")
    flow = project.compile()
    (request,) = flow.invoke({"工单号": "T-1"}).pending
    assert request.kind == "review" and "二十元" in request.reason
    assert flow.decide(request.id, "approve").output == {"收件人": "林女士"}
    assert "二十元" in (project.folder / "outbox/T-1.txt").read_text("utf-8")
    project.script("你是审稿人", result(结论="退回", 涉及赔偿=False))
    run = flow.invoke({"工单号": "T-2"})
    assert run.pending[0].node == "主管" and flow.decide(run.pending[0].id, "approve").output == {
        "收件人": "周先生"
    }


def test_the_operations_assistant_deploys_only_what_is_green_healthy_and_permitted(project):
    project.example("operations")
    flow, ana = (
        project.compile(),
        {"user": "ana", "thread": "chat", "permissions": {"ops:deploy", "ops:tickets"}},
    )

    def live():
        return dict(project.query("SELECT * FROM releases", project.folder / "operations.db"))

    flow.invoke("Is the disk full?", **ana)
    assert "free_gb" in project.told()[0] and project.query(
        "SELECT opened_by FROM tickets", "operations.db"
    ) == [("ana",)]
    flow.invoke("Put the newest on staging", **ana)
    assert "was refused" in project.told()[-2] and "Undone: release.switch" in project.told()[-1]
    assert flow.invoke("Ship 41").status == "completed" and live() == {"staging": 40, "production": 40}
    flow.decide(flow.invoke("Ship 41", **ana).pending[0].id, "approve", permissions={"ops:lead"})
    assert live() == {"staging": 40, "production": 41}


def test_the_tutorial_works_as_it_is_written(project):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    for name, text in re.findall(r"(?s)```\w+\n# ([\w.]+)\n(.*?)```", page):
        project.write(name, text)
    project.model.script = Script.load("flow.test.yaml")
    *commands, serving = (shlex.split(line) for line in re.findall(r"(?m)^handrail (.*)", page))
    for words in commands:
        if "REQUEST_ID" in words:
            words[1] = project.json("show", "may")["pending"][0]["id"]
        project.cli(*words, expect=3 if words[0] == "run" else 0)
    assert (serving[0], (project.folder / "bookings.csv").read_text()) == ("serve", "ana,2027-05-03,8\n")
    project.write("flow.yaml", (project.folder / "flow.yaml").read_text().replace("args.days", "args.day"))
    assert "did you mean 'days'" in project.cli("check", "flow.yaml", expect=1).stdout


def test_init_writes_a_project_that_runs_and_overwrites_nothing(project):
    assert (
        "already has tools.py" in project.cli("init", expect=1).stderr
        and not (project.folder / "flow.yaml").exists()
    )
    project.cli("init", "new")
    project.model.script = Script.load("new/flow.test.yaml")
    waiting = project.json("run", "new/flow.yaml", "Order A1 is late", expect=3)
    project.cli("decide", waiting["pending"][0]["id"], "approve")
    assert (project.folder / "new/credits.csv").read_text() == "A1,30\n"
    assert json.loads(project.cli("schema").stdout) == json.loads(
        (project.folder / "new/flow.schema.json").read_text()
    )


def test_langchains_agent_refunds_behind_the_gate(project):
    project.example("refund")
    order = {"order_id": "A-1002"}
    project.script(
        "You refund", call("order.lookup", **order), call("payment.refund", amount=899, **order), say("Paid.")
    )
    project.monkeypatch.setenv("OPENAI_API_KEY", "none")
    said = subprocess.check_output(
        [sys.executable, "agent.py", "A-1002 never came"], input="approve", text=True
    )
    assert "`args.amount > 500` is true" in said and said.endswith("Paid.\n")
    assert project.query("SELECT cents FROM refunds", project.folder / "shop.db") == [(89900,)]
