"""The two ways in which a node's work stops short."""

from typing import Literal

from handrail.core.errors import RunError
from handrail.core.reasons import Reason

Trigger = Literal["tool_error", "limit", "loop", "agent_error", "abort"]


class Pause(Exception):
    """The work needs people's answers to these requests. It is run again once there is one."""

    def __init__(self, *request_ids: str) -> None:
        self.request_ids = list(request_ids)


class Failure(RunError):
    """The work cannot go on. A fallback rule takes it, unless the trigger is a person's `abort`."""

    def __init__(
        self, trigger: Trigger, reason: Reason, retryable: bool = False, limit: str | None = None
    ) -> None:
        super().__init__(str(reason))
        self.trigger, self.reason, self.retryable, self.limit = trigger, reason, retryable, limit
