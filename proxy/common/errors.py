"""Errors that ctxfold itself answers with, in the shape of the API that was called."""

from aiohttp import web

from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.registry import CHAT


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}

    def response(self, format: Format = CHAT) -> web.Response:
        # The SDK would retry a 409, to no purpose.
        headers = {"x-should-retry": "false", **self.headers} if self.status == 409 else self.headers
        body = format.error_body(str(self), self.status, self.code)
        return web.Response(status=self.status, body=body, content_type="application/json", headers=headers)
