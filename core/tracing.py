"""OpenTelemetry spans by the GenAI conventions, if the program has set OpenTelemetry up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handrail.core.errors import HandrailError

_NAMED_BY = {
    "invoke_workflow": "gen_ai.workflow.name",
    "chat": "gen_ai.request.model",
    "execute_tool": "gen_ai.tool.name",
}


@contextmanager
def span(operation: str, name: str) -> Iterator[dict[str, Any]]:
    """Yields attributes to fill in. Prompts, arguments, results and error texts are never among them."""
    attributes: dict[str, Any] = {}
    # A provider cannot have been set without this import, so there is no need to make it here.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield attributes
        return
    attributes |= {"gen_ai.operation.name": operation, _NAMED_BY[operation]: name}
    with trace.get_tracer("handrail").start_as_current_span(
        f"{operation} {name}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield attributes
        except HandrailError as error:
            attributes["error.type"] = getattr(error, "trigger", type(error).__name__)
            raise
        finally:
            current.set_attributes({key: value for key, value in attributes.items() if value is not None})
            if attributes.get("error.type"):
                current.set_status(trace.StatusCode.ERROR)
