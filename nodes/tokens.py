"""A reply's text as `token` events, without the thinking that some models begin with."""

from handrail.nodes.answers import THINKING_ENDS, THINKING_STARTS
from handrail.nodes.context import Frame
from handrail.nodes.visit import Visit

# Each event is kept, so past this many a long reply comes in larger pieces.
SINGLE_TOKENS, PIECE_LENGTH = 2000, 400


class TokenEvents:
    def __init__(self, frame: Frame, visit: Visit) -> None:
        self._frame, self._visit = frame, visit
        self._held, self._is_thinking, self._has_begun = "", False, False
        self._unsent, self._count = "", 0

    def add(self, text: str) -> None:
        if self._has_begun or (text := self._past_thinking(text)):
            self._has_begun = True
            self._unsent += text
            if self._count < SINGLE_TOKENS or len(self._unsent) >= PIECE_LENGTH:
                self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._frame.emit("token", self._visit, text=self._unsent)
            self._unsent, self._count = "", self._count + 1

    def start_over(self) -> None:
        self._unsent = ""
        if self._has_begun:
            self._frame.emit("retry", self._visit)
        self._held, self._is_thinking, self._has_begun = "", False, False

    def _past_thinking(self, text: str) -> str:
        """Holds back what may turn out to be a tag, which can come in several pieces."""
        held = self._held + text
        self._is_thinking |= held.lstrip().startswith(THINKING_STARTS)
        if self._is_thinking:
            _, ended, answer = held.partition(THINKING_ENDS)
            self._is_thinking, held = not ended, answer.lstrip() if ended else held[-len(THINKING_ENDS) :]
        self._held = held
        return "" if self._is_thinking or THINKING_STARTS.startswith(held.lstrip()) else held
