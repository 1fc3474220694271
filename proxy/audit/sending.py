"""Asking a real model. Only `--send` leads here."""

import os
from typing import NamedTuple

from policies.wire.reply import message_of, overflow_in, read_object
from policies.wire.values import dump, parse
from proxy.config.settings import Config, Upstream
from proxy.context.endpoints import sdk_client
from proxy.records import reply_text


class Sending(NamedTuple):
    """What the command line says in place of the log and the configuration."""

    model: str | None
    upstream: str | None


class SendFailed(OSError):
    def __init__(self, cause: str, *, is_overflow: bool = False) -> None:
        super().__init__(cause)
        self.is_overflow = is_overflow


async def ask(body: bytes, model: str, config: Config, url: str | None) -> str:
    """The answer of `model` to `body`, from `url` or else from the model's configured upstream."""
    from openai import APIError  # half a second, which a replay that sends nothing should not wait for

    upstream = config.model(model).upstream or config.upstream
    if url and url.rstrip("/") != upstream.url.rstrip("/"):
        upstream = Upstream(url)  # a configured key is for the server that it was configured with
    key = upstream.api_key or os.environ.get("OPENAI_API_KEY")
    async with sdk_client(upstream.url, key, upstream.timeout_seconds) as client:
        try:
            reply: bytes = await client.post("/chat/completions", content=_for_model(body, model), cast_to=bytes)
        except APIError as error:
            cause = str(error).replace(key, "[key]") if key else str(error)
            overflow = overflow_in(getattr(error, "status_code", 0), cause.encode(errors="replace"), body)
            raise SendFailed(f"{upstream.url}: {cause[:500]}", is_overflow=overflow is not None) from None
    if message_of(read_object(reply)) is None:
        raise SendFailed(f"{upstream.url}: the reply holds no message")
    return reply_text(reply)


def _for_model(body: bytes, model: str) -> bytes:
    """Without streaming, and otherwise the same bytes where that is possible."""
    fields = parse(body)
    if fields.get("model") == model and not fields.get("stream"):
        return body
    kept = {name: value for name, value in fields.items() if name not in ("stream", "stream_options")}
    return dump(kept | {"model": model})
