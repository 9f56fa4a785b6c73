"""Working context: as much of a conversation as fits, never parting a tool call from its result."""

from typing import Any, NamedTuple

from handrail.core.data import pack
from handrail.models.interface import Converted

Message = dict[str, Any]
BYTES_PER_TOKEN = 3
# Trimming well below the limit keeps the start of the prompt the same for many turns, for providers' caches.
TRIMMED_SHARE = 0.75
GAP_NOTE = "\n\n[Your earliest steps on this task are no longer shown.]"


def tokens_in(value: Any) -> int:
    """An estimate that errs on the high side, since each provider counts in its own way."""
    return len(pack(value)) // BYTES_PER_TOKEN


class Block(NamedTuple):
    """Messages that stay or go together: an earlier run, or a model's turn with its answers."""

    messages: list[Message]
    tokens: int

    @classmethod
    def of(cls, messages: list[Message]) -> "Block":
        return cls(messages, tokens_in(messages))


class Window:
    """The system prompt, the task and the latest turn always stay. Of the rest, the oldest goes first."""

    def __init__(self, system: str, earlier_runs: list[Block], task: str, limit: int) -> None:
        self.task, self.added = task, 0
        self.converted: Converted = {}
        self._system, self._limit, self._has_gap = system, limit, False
        self._earlier_runs, self._turns = list(earlier_runs), list[Block]()
        self._tokens = tokens_in([system, task]) + sum(block.tokens for block in earlier_runs)

    def add(self, message: Message) -> None:
        block = Block.of([message])
        self.added += 1
        self._tokens += block.tokens
        if message["role"] != "assistant":
            turn = self._turns.pop()
            block = Block([*turn.messages, message], turn.tokens + block.tokens)
        self._turns.append(block)

    def messages(self) -> list[Message]:
        target = self._limit * TRIMMED_SHARE if self._tokens > self._limit else self._limit
        while self._tokens > target and (self._earlier_runs or len(self._turns) > 1):
            self._has_gap = not self._earlier_runs
            self._tokens -= (self._earlier_runs or self._turns).pop(0).tokens
        return [
            {"role": "system", "content": self._system},
            *(message for block in self._earlier_runs for message in block.messages),
            {"role": "user", "content": self.task + GAP_NOTE * self._has_gap},
            *(message for block in self._turns for message in block.messages),
        ]
