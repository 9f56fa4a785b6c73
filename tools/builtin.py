"""Tools that need no declaration."""

import time
from typing import Any

from handrail.core.expressions import Condition, Parts, Scope
from handrail.core.identity import ANONYMOUS
from handrail.core.risk import Risk
from handrail.storage import memory
from handrail.tools.call import Call
from handrail.tools.tool import Rules, Tool
from handrail.tools.validation import Checked, Mismatch, SchemaShape

ASK_HUMAN = Tool(
    "ask.human",
    "built in",
    "Ask the user a question, and wait for the answer.",
    SchemaShape({"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]}),
    Rules(Risk.READ_ONLY),
)

PROPOSE_MEMORY = "memory.propose"
_PROPOSAL = {
    "type": "object",
    "properties": {
        "key": {
            "type": "string",
            "minLength": 1,
            "maxLength": 100,
            "description": "A short name, such as language.",
        },
        "value": {"type": "string", "maxLength": 1000},
    },
    "required": ["key", "value"],
}


class _ProposalShape(SchemaShape):
    def check(self, value: Any) -> Checked:
        checked = super().check(value)
        if not checked.plain["key"].isprintable():
            raise Mismatch("key: it must be one line")
        return checked


def memory_tool(needs_person: Condition | bool, ttl: float | None) -> Tool:
    """A proposal is a write like any other: a rule or a person's approval makes it permanent."""

    async def keep(call: Call) -> str:
        record, approval, now = call.run.record, call.past.approval, time.time()
        source = {"run": record.id, "agent": call.place.node, "by": "person" if approval else "rule"}
        owner, value = (record.identity.tenant, record.identity.user), {"value": call.args["value"]}
        await call.run.lease.write(
            memory.put, memory.Memory(*owner, call.args["key"], value, source, now, ttl and now + ttl)
        )
        return "It will be remembered."

    description = "Propose a lasting fact about this user, to be remembered in later conversations."
    rules = Rules(Risk.WRITE_REVERSIBLE, allow=(_IsKnownUser(),), approval=needs_person, idempotent=True)
    return Tool(
        PROPOSE_MEMORY, ASK_HUMAN.source, description, _ProposalShape(_PROPOSAL), rules, built_in=keep
    )


class _IsKnownUser:
    """All anonymous callers would share one memory."""

    text = f'user.id != "{ANONYMOUS}"'
    paths = frozenset[Parts]({("user", "id")})

    def test(self, scope: Scope) -> bool:
        return bool(scope.lookup(("user", "id")) != ANONYMOUS)
