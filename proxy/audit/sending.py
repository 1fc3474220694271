"""Asking a real model. Only `--send` leads here."""

import os
from typing import NamedTuple

from msgspec.structs import replace

from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.refusals import overflow_in
from ctxfold.policies.text.json import dump, parse, read_object
from ctxfold.proxy.config.settings import Config, Upstream


class Sending(NamedTuple):
    """What the command line says in place of the log and the configuration."""

    model: str | None
    upstream: str | None


class SendFailed(OSError):
    def __init__(self, cause: str, *, is_overflow: bool = False) -> None:
        super().__init__(cause)
        self.is_overflow = is_overflow


async def ask(format: Format, body: bytes, model: str, config: Config, url: str | None) -> str:
    """The answer of `model` to `body`, from `url` or else from the model's configured upstream."""
    # aiohttp is slow to import, which a replay that sends nothing should not wait for.
    from ctxfold.proxy.network.endpoints import ANTHROPIC_VERSION, CallFailed, post_json
    from ctxfold.proxy.network.upstream import client_session

    upstream = config.model(model).upstream or config.upstream
    if url and url.rstrip("/") != upstream.url.rstrip("/"):
        upstream = Upstream(url)  # a configured key is for the server that it was configured with
    is_anthropic = format.name == "messages"
    key = upstream.api_key or os.environ.get("ANTHROPIC_API_KEY" if is_anthropic else "OPENAI_API_KEY")
    headers = {"anthropic-version": ANTHROPIC_VERSION, "x-api-key": key or "none"} if is_anthropic else {}
    async with client_session() as http:
        try:
            reply = await post_json(http, replace(upstream, api_key=key), format.path, _for_model(body, model), headers)
        except CallFailed as error:
            said = error.body.decode(errors="replace")
            cause = f"{error} {said.replace(key, '[key]') if key else said}".strip()
            is_overflow = overflow_in(error.status, error.body, body) is not None
            raise SendFailed(f"{upstream.url}: {cause[:500]}", is_overflow=is_overflow) from None
    if not format.reply_messages(read_object(reply)):
        raise SendFailed(f"{upstream.url}: the reply holds no message")
    return format.reply_text(reply)


def _for_model(body: bytes, model: str) -> bytes:
    """Without streaming, and otherwise the same bytes where that is possible."""
    fields = parse(body)
    dropped = ("stream", "stream_options") if fields.get("stream") else ()
    wanted = {name: value for name, value in fields.items() if name not in dropped} | {"model": model}
    return body if wanted == fields else dump(wanted)
