"""Trying again, at no cost to a call that succeeds at once."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_random_exponential,
)

T = TypeVar("T")
LONGEST_BACKOFF = 8


async def with_retries(
    work: Callable[[], Awaitable[T]],
    retries: int,
    is_transient: Callable[[BaseException], bool],
    backoff: float,
) -> T:
    """An error with a `retry_after` is waited out for that long instead."""
    try:
        return await work()
    except Exception as error:
        unreported = [error]

    async def attempt() -> T:
        if unreported:
            raise unreported.pop()
        return await work()

    def wait(state: RetryCallState) -> float:
        asked: float | None = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
        return (
            wait_random_exponential(backoff, LONGEST_BACKOFF, min=backoff)(state) if asked is None else asked
        )

    retrying = AsyncRetrying(
        retry=retry_if_exception(is_transient), stop=stop_after_attempt(retries + 1), wait=wait, reraise=True
    )
    return await retrying(attempt)
