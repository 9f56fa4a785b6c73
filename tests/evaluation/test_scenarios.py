"""`handrail test`, and the same scenarios under pytest."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

from support.project import ROOT

FLOW = """
    flow: shop
    tool: {name: payment.refund, approver: lead, approval_timeout: 1d}
    agent:
      - {name: clerk, system: clerk, tools: [order.query, payment.refund], output: {paid: boolean}}
      - {name: closer, system: closer}
    route:
      - {from: clerk, to: closer, condition: clerk.result.paid}
      - {from: clerk, to: end}
"""
PAYING = """
    defaults:
      input: 42
      model:
        clerk:
          - calls: [{order.query: {order_id: B}}, {payment.refund: {order_id: B, amount: 899}}]
          - result: {paid: false}
    scenarios:
"""


def write(project, scenarios, flow=FLOW):
    project.write("flow.yaml", flow)
    project.write("flow.test.yaml", PAYING + scenarios)
    project.monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def test_every_shipped_flow_has_scenarios_that_take_all_its_routes(project):
    shutil.copytree(ROOT / "flows", "flows")
    shutil.copytree(ROOT / "cli/starter", "flows/starter")
    flows = [
        path
        for path in project.folder.glob("flows/*/*.yaml")
        if len(path.suffixes) == 1 and path.stem != "rules"
    ]
    assert len(project.json("test", "--all-routes")["files"]) == len(flows) == 6


def test_a_write_is_real_only_if_the_scenario_says_so_and_routes_are_counted(project):
    write(
        project,
        """
      - {name: unstubbed, people: approve, expect: {calls: [order.query, {payment.refund: {amount: 899}}]}}
      - {name: real, tools: {payment.refund: real, order.query: {error: down}}, people: {decision: edit, value: {amount: 600}}}
      - {name: expiry, people: expire, expect: {refused: payment.refund}}
      - name: in doubt
        tools: {payment.refund: [{crash: true}, {data: 1}], order.query: {data: 2}}
        people: [approve, retry]
        expect: {asked: [payment.refund, payment.refund], output: {paid: false}}
    """,
    )
    said = project.cli("test").stdout
    assert "1 of 2 routes taken\n    never: clerk -> closer when clerk.result.paid" in said and said.endswith(
        "4 passed\n"
    )
    assert (project.paid(), len(project.effects("order.query"))) == ([600], 2)
    assert not project.db.exists() and project.model.requests == []
    assert not project.json("test", "flow.yaml", "-k", "expiry", "--all-routes", expect=1)["ok"]


def test_a_failure_shows_the_difference_and_what_happened_also_in_junit_and_pytest(project):
    write(
        project,
        """
      - {name: "good <&> \\e", people: reject}
      - name: wrong
        people: [approve, approve]
        expect: {path: [clerk, closer], calls: [order.query, {payment.refund: {amount: 199}}], output: {paid: 0}}
      - {name: short, model: {clerk: {result: {paid: true}}}, expect: {status: failed_final}}
      - {name: unanswered, tools: {order.query: {args: {order_id: A}, data: 1}}}
    """,
    )
    said = project.cli("test", "--junit", "out/junit.xml", expect=1).stdout
    for line in (
        "- closer",
        '- payment.refund {"amount": 199}',
        '+ payment.refund {"amount": 899, "currency": "EUR", "order_id": "B"}',
        '+ {"paid": false}',
        "nobody was asked for the decision 'approve'",
        "closer asks its model for a turn that is not in the script",
        'no result under `tools` fits order.query {"order_id": "B"}',
        "status: expected completed, found waiting_human",
        "1 passed, 3 failed",
    ):
        assert line in said
    cases = ElementTree.parse("out/junit.xml").findall("*/testcase")
    assert [(case.get("name"), len(case)) for case in cases] == [
        ("good <&> \\x1b", 0),
        ("wrong", 1),
        ("short", 1),
        ("unanswered", 1),
    ]
    project.write("other.test.yaml", "another: tool's")
    ran = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True).stdout
    assert "3 failed, 1 passed" in ran and "- closer" in ran


def test_mistakes_in_a_scenario_file_are_reported_with_their_places(project):
    write(
        project,
        """
      - {name: a, expcet: {}}
      - {name: b, model: {clerc: {say: hi}}, tools: {payment.refnd: real}}
      - {name: b, people: [aprove]}
      - {name: c, model: {clerk: [{cals: []}]}, tools: {echo: fake}}
      - {name: d, input: {a: 1}}
    """,
    )
    said = project.cli("test", expect=1).stdout
    for text in (
        "flow.test.yaml:10:15: error[unknown-key]", "did you mean 'expect'", "did you mean 'clerk'", "did you mean 'payment.refund'",
        "flow.test.yaml:12:24: error[bad-value]", "did you mean 'calls'", "write real, or", "takes one text message",
    ):  # fmt: skip
        assert text in said
    assert "no file or folder nothing.yaml" in project.cli("test", "nothing.yaml", expect=2).stderr


def test_items_have_turns_of_their_own_and_a_stubbed_mcp_tool_needs_no_server(project):
    project.write(
        "flow.yaml",
        """
        flow: f
        input: {names: "string[]"}
        mcp: {name: far, url: "${NOT_SET}"}
        tool: {name: "far.*", mcp: "far/*", risk: from_server}
        agent: {name: each, for_each: input.names, tools: "far.*"}
    """,
    )
    project.write(
        "flow.test.yaml",
        """
        scenarios:
          - name: items
            input: {names: [a, b, c]}
            model: {each: {say: same}, "each[1]": [{calls: {far.ping: {n: 1}}}, {say: other}]}
            tools: {far.ping: {data: pong}}
            people: approve
            expect: {output: [same, other, same], calls: far.ping}
    """,
    )
    assert project.json("test")["ok"]


def test_a_composite_can_be_stubbed_and_slips_do_not_pass_unseen(project):
    project.write(
        "inner.yaml", "{flow: inner, step: {name: pay, tool: payment.refund, args: {order_id: A, amount: 5}}}"
    )
    project.write(
        "flow.yaml",
        "{flow: f, tool: {name: big, flow: inner.yaml, risk: write_reversible}, agent: {name: a, tools: big}}",
    )
    project.write(
        "flow.test.yml",
        """
        scenarios:
          - name: stubbed
            input: go
            model: {a: [{calls: {big: {input: x}}}, {say: 1.50}]}
            tools: {big: {error: declined}, payment.refund: real}
            expect: {calls: big, output: "1.50"}
          - {name: misspelt, input: go, model: {a: [{calls: bgi}, {say: x}]}, expect: {calls: []}}
    """,
    )
    project.write("renamed.test.yaml", "scenarios: [{name: a, input: go}]")
    project.write("inner.test.yaml", "scenarios: [{name: a, input: go, expect: {calls: }}]")
    said = project.cli("test", expect=1).stdout
    assert all(
        text in said
        for text in ("ok      stubbed", "no tool named bgi", "cannot read renamed.yaml", "'calls' is blank")
    )
    assert project.paid() == []
