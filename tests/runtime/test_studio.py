"""LangGraph's SDK against a real `langgraph dev`, with its detection of blocking calls on."""

import shutil
import sys

import httpx
from support.project import HANDRAIL, ROOT
from support.studio import dev_server


def test_the_refund_flow_runs_to_its_interrupt_and_on_and_going_back_does_not_pay_again(project):
    project.example("refund")
    client, url = dev_server(
        project, *HANDRAIL, "studio", "flow.yaml", "--user", "ana", "--permission", "payment:refund"
    )
    (assistant,) = client.assistants.search()
    drawn = client.assistants.get_graph(assistant["assistant_id"])
    assert {"triage", "cashier", "closer"} <= {node["id"] for node in drawn["nodes"]}
    assert 'triage.result.verdict == "refund"' in [edge.get("data") for edge in drawn["edges"]]
    form = client.assistants.get_schemas(assistant["assistant_id"])["input_schema"]["properties"]
    assert form["input"]["type"] == "string" and "messages" in form

    thread = client.threads.create()["thread_id"]

    def run(**options):
        return client.runs.wait(thread, "after-sales", **options)

    def paid():
        return project.query("SELECT cents, paid_by FROM refunds", project.folder / "shop.db")

    (shown,) = run(input={"messages": [{"role": "user", "content": "Order A-1002 never came"}]})[
        "__interrupt__"
    ]
    (action,), (review,) = shown["value"]["action_requests"], shown["value"]["review_configs"]
    assert (action["name"], action["args"]["amount"], paid()) == ("payment.refund", 899, [])
    assert review == {"action_name": "payment.refund", "allowed_decisions": ["approve", "edit", "reject"]}
    assert (
        "one decision for each"
        in run(command={"resume": {"decisions": []}})["__interrupt__"][0]["value"]["error"]
    )
    edit = {
        "type": "edit",
        "edited_action": {"name": action["name"], "args": action["args"] | {"amount": 800}},
    }
    ended = run(command={"resume": {"decisions": [edit]}})
    assert "espresso" in ended["messages"][-1]["content"] and paid() == [(80000, "ana")]

    history = client.threads.get_history(thread, limit=100)
    for node in ("cashier.approval", "cashier", "triage", "__start__"):
        earlier = [state for state in history if state["next"] == [node]][-1]
        assert "__error__" not in run(checkpoint=earlier["checkpoint"])
        assert paid() == [(80000, "ana")]
    assert len(project.query("SELECT * FROM messages", project.folder / "shop.db")) == 1
    for origin, is_let_in in [("https://smith.langchain.com", True), ("https://example.com", False)]:
        assert (
            "access-control-allow-origin" in httpx.get(f"{url}/ok", headers={"Origin": origin}).headers
        ) == is_let_in


def test_the_repositorys_config_serves_every_example(project):
    shutil.copytree(ROOT / "flows", project.folder / "flows")
    shutil.copy(ROOT / "langgraph.json", project.folder)
    client, _ = dev_server(project, sys.executable, "-m", "langgraph_cli", "dev", "--no-reload")
    assistants = {each["graph_id"]: each["assistant_id"] for each in client.assistants.search()}
    assert len(assistants) == len(list((ROOT / "flows").glob("*/flow.yaml")))
    schemas = {name: client.assistants.get_schemas(each)["input_schema"] for name, each in assistants.items()}
    assert "warehouse" in schemas["inventory-advice"]["properties"]["input"]["properties"]
