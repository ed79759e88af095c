"""Errors in OpenAI's shape."""

import json
import traceback
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..._errors import Error
from .._console import report

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
_LONGEST_MESSAGE = 1000


def encode_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def respond(value: Any, status: int = 200) -> Response:
    return Response(encode_json(value), status, _HEADERS.get(status), "application/json")


class ApiError(Exception):
    def __init__(
        self, message: str, status: int = 400, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def to_json(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        fields = {"message": str(self)[:_LONGEST_MESSAGE], "type": _TYPES.get(self.status, usual)}
        return {"error": fields | {"param": self.param, "code": self.code}}


def explain(error: Exception) -> ApiError:
    """What to tell the client. A fault of the server's own is also logged."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(error.detail, error.status_code)
    if isinstance(error, Error) and error.kind in ("usage", "unsupported"):
        return ApiError(str(error))
    # Its message is left out, as that may quote a prompt.
    report(f"error: a request failed with {type(error).__name__}")
    for frame in traceback.extract_tb(error.__traceback__):
        report(f"  in {frame.name}, {frame.filename}:{frame.lineno}")
    return ApiError(f"{type(error).__name__}: {error}", 500)
