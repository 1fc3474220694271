"""Errors that ctxfold itself answers with, in the shape of the API that was called."""

from aiohttp import web

from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.formats.request import Format

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}

    def body(self, format: Format) -> bytes:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return format.error_body(str(self), kind, self.code)

    def response(self, format: Format = CHAT) -> web.Response:
        # The SDK would retry a 409, to no purpose.
        headers = {"x-should-retry": "false", **self.headers} if self.status == 409 else self.headers
        return web.Response(
            status=self.status, body=self.body(format), content_type="application/json", headers=headers
        )
