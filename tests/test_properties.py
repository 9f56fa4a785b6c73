"""Seeded property tests of the compiler and of routing."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import ROOT

import handrail
from handrail.compiler.build import build
from handrail.compiler.explain import explain_flow
from handrail.compiler.mermaid import mermaid
from handrail.compiler.passes import compile_plan

PIECES = [
    *"{}[]:,-\"'#&*!|>?%@\t\n .=()0é退\0",
    "",
    "  ",
    "{{",
    "}}",
    "null",
    "- ",
    ": ",
    "${",
    "<<: ",
    "&a ",
    "*a",
    "[]",
    "{}",
]


@pytest.mark.parametrize("example", ["refund", "inventory", "replies", "operations"])
def test_a_damaged_flow_compiles_or_gets_located_diagnostics(project, example):
    project.example(example)
    tokens = re.findall(r"\w+|\s+|.", (ROOT / "flows" / example / "flow.yaml").read_text("utf-8"))
    words = sorted(set(tokens))

    @settings(max_examples=300)
    @given(st.randoms(use_true_random=True))
    def holds(chance):
        damaged = tokens.copy()
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(damaged))
            damaged[start : start + chance.choice([0, 1, 1, 1, 3, 12])] = [
                chance.choice(chance.choice([PIECES, words]))
            ]
        lines = "".join(damaged).split("\n")
        if chance.random() < 0.3:
            lines.insert(chance.randrange(len(lines)), lines.pop(chance.randrange(len(lines))))
        path = project.folder / "damaged.yaml"
        path.write_text("\n".join(lines), "utf-8")
        try:
            plan = compile_plan(path).plan
        except handrail.FlowError as error:
            assert any(found.severity == "error" for found in error.diagnostics)
            for found in error.diagnostics:
                assert (
                    found.message and found.hint and 1 <= found.column <= len(found.source) + 1 and str(found)
                )
                assert found.path != str(path) or found.source == lines[found.line - 1]
        else:
            assert build(plan).compile() and mermaid(plan) and explain_flow(plan)

    holds()


class RandomFlow:
    """Blocks with one way in and one way out: a step, a sequence, a choice, a fork with its join, or a loop."""

    def __init__(self, chance):
        self.chance, self.steps, self.routes = chance, [], []
        self.block(3)

    def step(self):
        self.steps.append(f"s{len(self.steps)}")
        return self.steps[-1]

    def route(self, sources, targets, on_heads=False):
        self.routes.append(
            {"from": sources, "to": targets} | ({"condition": f"{sources[0]}.result"} if on_heads else {})
        )

    def block(self, depth):
        kind = self.chance.choice(["step", "sequence", "choice", "fork", "fork", "loop"]) if depth else "step"
        first = self.step()
        if kind == "step":
            return first, first
        inner = [
            self.block(depth - 1)
            for _ in range(self.chance.randint(2, 3) if kind in ("choice", "fork") else 1)
        ]
        entries, exits = (list(names) for names in zip(*inner, strict=True))
        last = self.step()
        if kind in ("choice", "fork"):  # on heads, only some of the branches start
            self.route([first], entries[: 1 if kind == "choice" else -1], on_heads=True)
        self.route([first], entries[1:] if kind == "choice" else entries)
        if kind == "loop":
            self.route(exits, [first], on_heads=True)
        is_joined = kind == "fork" or len(exits) > 2 or self.chance.random() < 0.5
        for sources in [exits] if is_joined else [[name] for name in exits]:
            self.route(sources, [last])
        return first, last


def interpret(flow, coin):
    """Run whatever can run. When nothing can, fire the innermost join that a branch has arrived at."""
    visits, running, arrived = Counter(), ["s0"], []
    while running or arrived:
        if not running:
            join = min(arrived, key=flow.routes.index)
            running, arrived = list(join["to"]), [other for other in arrived if other is not join]
        name = running.pop()
        visits[name] += 1
        matches = [
            r for r in flow.routes if name in r["from"] and ("condition" not in r or coin(name, visits[name]))
        ]
        if matches:
            running += matches[0]["to"] if len(matches[0]["from"]) == 1 else []
            arrived += matches[:1] if len(matches[0]["from"]) > 1 else []
    return visits


def test_a_random_flow_of_branches_joins_and_loops_visits_what_the_interpreter_says(project):
    @settings(max_examples=120)
    @given(st.randoms(use_true_random=True))
    def holds(chance):
        flow, visits = RandomFlow(chance), Counter()
        heads = {(name, visit) for name in flow.steps for visit in (1, 2, 3) if chance.random() < 0.5}

        @handrail.tool(risk="read_only")
        async def toss(name: str) -> bool:
            visits[name] += 1
            return (name, visits[name]) in heads

        steps = [{"name": name, "tool": "toss", "args": {"name": name}} for name in flow.steps]
        limits = {"max_rounds": 10_000, "max_repeats": 10_000}
        path = project.write(
            "random.json", json.dumps({"flow": "f", "step": steps, "route": flow.routes, "limits": limits})
        )
        with handrail.compile(path, tools=[toss], db=":memory:") as compiled:
            assert compiled.warnings == [] and compiled.invoke("go").status == "completed"
        assert visits == interpret(flow, lambda *toss: toss in heads)

    holds()
