"""Asking a real model. Only `--send` leads here."""

import os
from typing import NamedTuple

from ctxfold.policies.formats.format import Format
from ctxfold.policies.formats.refusals import overflow_in
from ctxfold.policies.text.json import dump, parse, read_object
from ctxfold.proxy.config.settings import Config, Upstream
from ctxfold.proxy.network.endpoints import ANTHROPIC_VERSION, sdk_client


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
    from openai import APIError, RequestOptions  # half a second, which a replay that sends nothing should not wait for

    upstream = config.model(model).upstream or config.upstream
    if url and url.rstrip("/") != upstream.url.rstrip("/"):
        upstream = Upstream(url)  # a configured key is for the server that it was configured with
    is_anthropic = format.name == "messages"
    key = upstream.api_key or os.environ.get("ANTHROPIC_API_KEY" if is_anthropic else "OPENAI_API_KEY")
    headers = {"anthropic-version": ANTHROPIC_VERSION, "x-api-key": key or "none"} if is_anthropic else {}
    async with sdk_client(upstream.url, key, upstream.timeout_seconds) as client:
        try:
            content, options = _for_model(body, model), RequestOptions(headers=headers)
            reply: bytes = await client.post(format.path, content=content, cast_to=bytes, options=options)
        except APIError as error:
            cause = str(error).replace(key, "[key]") if key else str(error)
            overflow = overflow_in(getattr(error, "status_code", 0), cause.encode(errors="replace"), body)
            raise SendFailed(f"{upstream.url}: {cause[:500]}", is_overflow=overflow is not None) from None
    if not format.reply_messages(read_object(reply)):
        raise SendFailed(f"{upstream.url}: the reply holds no message")
    return format.reply_text(reply)


def _for_model(body: bytes, model: str) -> bytes:
    """Without streaming, and otherwise the same bytes where that is possible."""
    fields = parse(body)
    dropped = ("stream", "stream_options") if fields.get("stream") else ()
    wanted = {name: value for name, value in fields.items() if name not in dropped} | {"model": model}
    return body if wanted == fields else dump(wanted)
