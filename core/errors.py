"""The exception tree. A mistake in a call raises; a run that fails is returned with its error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from handrail.core.diagnostics import Diagnostic


class HandrailError(Exception):
    """The base of everything that Handrail raises on purpose."""


class FlowError(HandrailError):
    """The flow has mistakes. `diagnostics` holds all of them."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = list(diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ConfigError(HandrailError):
    """The environment lacks something that the flow needs, such as a variable or a key."""


class InputError(HandrailError):
    """An input, id, file name or decision is not of the form asked for. Nothing was changed."""


class NotFoundError(HandrailError):
    """There is no such run or request, at least for this tenant."""


class PermissionDeniedError(HandrailError):
    """The person deciding lacks the permission that the request asks for."""


class ConflictError(HandrailError):
    """The state of a run, thread or request forbids this, usually because someone else came first."""


class LeaseLostError(ConflictError):
    """The run was cancelled or taken over, so this process may no longer write to it."""


class ClosedError(ConflictError):
    """`close` stopped the run, which can be carried on."""


class BusyError(HandrailError):
    """A server is at its limit of runs at once. Nothing was changed."""


class StorageError(HandrailError):
    """The database cannot be opened, read or written."""

    def __init__(self, message: str, is_damage: bool = False) -> None:
        super().__init__(message)
        self.is_damage = is_damage
        """One row cannot be read. The others can, and trying again will not help."""


class RunError(HandrailError):
    """A run failed under `flow.graph`, which has no `Run` to return."""


class ToolError(Exception):
    """Raised by a tool to say that it failed and changed nothing. The model reads the message."""


def cannot_go_on(run_id: str, error: FlowError) -> ConfigError:
    return ConfigError(
        f"run {run_id} needs something that its flow no longer has, or that was passed to "
        f"handrail.compile(). Nothing was changed, and it can go on once this is mended:\n{error}"
    )


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{what} needs Handrail's '{extra}' extra; in a clone of Handrail, pip install '.[{extra}]' ({error})"
        ) from None
