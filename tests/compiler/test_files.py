"""Files as people save them, and the commands that describe a flow."""

import json

import pytest
import yaml
from support.project import call, say

import handrail

CLEAN = """\
flow: 退款
description: "Refunds 😀"
agent:
  - name: 客服
    system: |
      你好 😀
      line two
    guardrails: ["no", "0123", "12:30"]
    tools: [echo]
    output:
      answer: ["yes", "no", "on", "0123"]
step:
  - name: "no"
    tool: payment.refund
    args: {order_id: "0123", amount: 5}
route:
  - from: [客服]
    to: ["no"]
    condition: 客服.result.answer == "no"
"""
ANCHORED = CLEAN.replace(
    "agent:\n  - name: 客服",
    "x-base: &base {tools: [echo], system: other}\nagent:\n  - <<: *base\n    name: 客服",
)
VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "markers": f"%YAML 1.1\n---\n{CLEAN}...\n".encode(),
    "trailing-marker": f"---\n{CLEAN}---\n".encode(),
    "anchors": ANCHORED.replace("    tools: [echo]\n", "").encode(),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "compact-json": json.dumps(yaml.safe_load(CLEAN), separators=(",", ":"), ensure_ascii=False).encode(),
    "plurals": CLEAN.replace("agent:", "agents:").replace("route:", "routes:").encode(),
    "one-for-a-list": CLEAN.replace("[echo]", "echo")
    .replace("[客服]", "客服")
    .replace('["no"]', "no")
    .encode(),
    "unquoted": CLEAN.replace('"', "").replace("== no", '== "no"').encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_flow(project, variant):
    project.script("你好", call("final_answer", answer="no"))
    for data in (CLEAN.encode(), VARIANTS[variant]):
        (project.folder / "flow.yaml").write_bytes(data)
        flow = project.compile()
        assert flow.invoke("go").status == "completed" and (flow.description, flow.warnings) == (
            "Refunds 😀",
            [],
        )
    assert project.model.requests[0] == project.model.requests[1]
    assert project.effects("payment.refund") == [{"order_id": "0123", "amount": 5}] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_positions_count_characters_whatever_the_encoding(project, encoding):
    (project.folder / "flow.yaml").write_bytes(
        CLEAN.replace("result.answer", "result.anwser").replace("\n", "\r\n").encode(encoding)
    )
    (found,) = handrail.check("flow.yaml")
    assert (found.line, found.source[found.column - 1 : found.end_column - 1]) == (19, "anwser")


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"#" * 2_000_001, "too-large"),
        (b"[" * 1_000_000, "too-large"),
        (
            b"a0: &a0 [x]\n"
            + b"".join(b"a%d: &a%d [*a%d, *a%d, *a%d]\n" % (n + 1, n + 1, n, n, n) for n in range(30)),
            "too-large",
        ),
        (
            b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [*a%d]\n" % (n + 1, n + 1, n) for n in range(2000)),
            "too-large",
        ),
        (b"flow: &me [*me]", "yaml-syntax"),
        (b"flow: !!python/object/apply:os.system [exit 1]", "needs-quotes"),
        (CLEAN.replace("😀", "").encode("gbk"), "bad-encoding"),
        (b"", "bad-value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_a_flow_is_refused(project, data, code):
    (project.folder / "flow.yaml").write_bytes(data)
    assert code in [found.code for found in handrail.check("flow.yaml")]


def test_check_reports_as_text_json_and_github_annotations(project):
    project.write("a,b.yaml", "flow: f\nagent: [{name: a}, {name: idle}]\nlimits: {deadline: 5%}\n")
    project.write("warned.yaml", "flow: f\nagent: [{name: a}, {name: idle}]\n")
    assert project.cli("check", "a,b.yaml", "warned.yaml", expect=1).stdout.endswith("1 error, 2 warnings\n")
    assert (
        project.json("check", "warned.yaml")["ok"]
        and not project.json("check", "warned.yaml", "--strict", expect=1)["ok"]
    )
    found = project.json("check", "a,b.yaml", expect=1)["diagnostics"][1]
    assert [found[key] for key in ("path", "line", "column", "code")] == ["a,b.yaml", 3, 20, "bad-duration"]
    annotation = project.cli("check", "a,b.yaml", "--format", "github", expect=1).stdout.splitlines()[1]
    assert annotation.startswith(
        "::error file=a%2Cb.yaml,line=3,col=20,endColumn=22,title=bad-duration::'5%25' is not a duration%0A"
    )


def test_graph_draws_conditions_as_text(project):
    project.one_agent(
        more="step: {name: s, tool: echo}\nroute: {from: clerk, to: s, condition: 'input == \"<b>|#\"'}"
    )
    assert 'n0 -->|"input == #34;#60;b#62;#124;#35;#34;"| n1' in project.cli("graph", "flow.yaml").stdout


def test_explain_follows_writes_through_composite_tools(project):
    project.example("operations")
    (assistant,) = project.json("explain", "flow.yaml")["nodes"]
    writes = {write["name"]: write for write in assistant["writes"]}
    assert list(writes) == ["ticket.open", "release.deploy", "release.switch", "release.restore"]
    assert (writes["release.deploy"]["rules"]["permission"], writes["release.switch"]["through"]) == (
        "ops:deploy",
        ["release.deploy"],
    )
    assert 'allow: calls.build.get.data.state == "green"' in project.cli("explain", "flow.yaml").stdout


@pytest.mark.parametrize(
    ("routes", "most"),
    [
        ("[{from: a, to: [b, c]}, {from: [b, c], to: d}]", 4),
        ("[{from: a, to: [b, c]}, {from: b, to: d}, {from: c, to: d}]", 5),
        ("[{from: a, to: b}, {from: b, to: a}]", 7),
        ("[{from: a, to: [b, c]}, {from: [b, c], to: d}, {from: d, to: a, max_repeats: 1}]", 8),
    ],
)
def test_explains_most_model_calls_is_what_a_run_that_uses_every_limit_makes(project, routes, most):
    project.script("", call("echo"), say())
    flow = project.compile(
        f"{{flow: f, agent: [{', '.join(f'{{name: {n}, tools: echo}}' for n in 'abcd')}], route: {routes}, limits: {{max_steps: 2}}}}"
    )
    assert (
        project.json("explain", "flow.yaml")["model_calls"]["most"]
        == flow.invoke("go").usage.model_calls
        == 2 * most
    )
