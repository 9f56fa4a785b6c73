"""JSON responses, and the one place where errors become HTTP statuses."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from handrail.core import errors
from handrail.core.data import to_utf8
from handrail.tools.validation import Mismatch

log = logging.getLogger("handrail")
_STATUSES = {
    errors.PermissionDeniedError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.InputError: 422,
    errors.BusyError: 429,
}
REPORTED = (errors.HandrailError, HTTPException, RequestValidationError, ValidationError)


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_utf8(content)


def _error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json({"error": message}, status, headers)


def response_for(error: Exception) -> Json:
    if isinstance(error, HTTPException):
        return _error(error.status_code, str(error.detail), error.headers)
    if isinstance(error, RequestValidationError | ValidationError):
        problems = (each if isinstance(each, dict) else {"loc": (), "msg": each} for each in error.errors())
        mismatch = Mismatch.of((each["loc"], each["msg"].removeprefix("Value error, ")) for each in problems)
        return _error(422, f"the request does not fit: {mismatch}")
    status, message = explain(error)
    return _error(status, message, {"Retry-After": "1"} if status == 429 else None)


def explain(error: Exception) -> tuple[int, str]:
    """Its status, and what a remote caller may be told."""
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    # The cause names hosts, paths and variables, which are for the operator.
    log.error("a request could not be served: %s", error)
    if isinstance(error, errors.StorageError) and error.is_damage:
        return 503, str(error)
    what = "database cannot be used" if isinstance(error, errors.StorageError) else "settings lack something"
    return 503, f"the server's {what}; its log says more"
