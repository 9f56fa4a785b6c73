"""Handrail compiles YAML agent flows to LangGraph. Names load on first use, so importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handrail.compiler.passes import check as check
    from handrail.core.diagnostics import Diagnostic as Diagnostic
    from handrail.core.errors import ConfigError as ConfigError
    from handrail.core.errors import ConflictError as ConflictError
    from handrail.core.errors import FlowError as FlowError
    from handrail.core.errors import HandrailError as HandrailError
    from handrail.core.errors import InputError as InputError
    from handrail.core.errors import NotFoundError as NotFoundError
    from handrail.core.errors import PermissionDeniedError as PermissionDeniedError
    from handrail.core.errors import RunError as RunError
    from handrail.core.errors import StorageError as StorageError
    from handrail.core.errors import ToolError as ToolError
    from handrail.core.events import Event as Event
    from handrail.core.identity import Identity as Identity
    from handrail.core.identity import ToolContext as ToolContext
    from handrail.core.runs import Request as Request
    from handrail.core.runs import Run as Run
    from handrail.core.runs import Status as Status
    from handrail.core.runs import Usage as Usage
    from handrail.runtime.flow import Flow as Flow
    from handrail.runtime.flow import compile as compile
    from handrail.runtime.gate import Gate as Gate
    from handrail.runtime.gate import gate as gate
    from handrail.runtime.studio import studio_graph as studio_graph
    from handrail.server.mounting import mount as mount
    from handrail.tools.decorator import tool as tool

_NAMES = {
    "compiler.passes": "check",
    "core.diagnostics": "Diagnostic",
    "core.errors": "ConfigError ConflictError FlowError HandrailError InputError NotFoundError "
    "PermissionDeniedError RunError StorageError ToolError",
    "core.events": "Event",
    "core.identity": "Identity ToolContext",
    "core.runs": "Request Run Status Usage",
    "tools.decorator": "tool",
    "runtime.flow": "Flow compile",
    "runtime.gate": "Gate gate",
    "runtime.studio": "studio_graph",
    "server.mounting": "mount",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'handrail' has no attribute {name!r}")
        return getattr(import_module(f"handrail.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
