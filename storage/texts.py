"""The text that each request brought to the log: its new messages, its reply, and what the application had set."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import sqlalchemy as sa
from msgspec import msgpack

from ctxfold.policies.conversation.message import read_abridged
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.text.json import BadRequest
from ctxfold.policies.text.split import chunks
from ctxfold.storage.database import batches
from ctxfold.storage.manifest import Manifest, read_manifest
from ctxfold.storage.pieces import NOTHING, Damaged, PieceReader
from ctxfold.storage.records import read_reply
from ctxfold.storage.tables import requests

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+|[^\W_\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]")
_MOST_BYTES = 8 << 20
_BLOCK_CHARS = 100_000  # one search of a whole long history would hold the interpreter, and so stall every stream
_OLD_STEP_MESSAGES = 16


class Brought(NamedTuple):
    seq: int
    names: str  # of its session, user and model, and its error
    format: str
    messages: list[bytes]
    is_first: bool  # so the replies among its messages are not in the log yet
    reply: bytes
    set_by_application: list[str]

    def text(self) -> str:
        format, messages = FORMATS[self.format], []
        with suppress(BadRequest):
            messages = [read_abridged(format, raw, len) for raw in self.messages]
        replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        new = messages if self.is_first or not replies else messages[replies[-1] + 1 :]
        reply = format.reply_text(self.reply) if self.reply else ""
        return "\n".join([*(message.quotable for message in new), reply, *self.set_by_application, self.names])


def brought_by(connection: sa.Connection, numbers: Sequence[int]) -> list[Brought]:
    names = ("seq", "session", "user", "model", "error", "format", "turn", "reused_in", "manifest", "reply")
    rows = connection.execute(sa.select(*(requests.c[name] for name in names)).where(requests.c.seq.in_(numbers))).all()
    reader, manifests, found = PieceReader(connection), {}, []
    with suppress(Damaged):  # in a few queries; a damaged record is passed over below
        reader.many([digest for row in rows for digest in (row.manifest, row.reply) if digest])
        manifests = {row.seq: read_manifest(reader, row.manifest) for row in rows}
        last = (digest for each in manifests.values() for digest in (*each.history.rest[-2:], each.extras))
        reader.many([digest for digest in last if digest != NOTHING])
    for row in rows:
        with suppress(Damaged):
            found.append(_brought(row, manifests.get(row.seq) or read_manifest(reader, row.manifest), reader))
    return found


def words_in(text: str, *, is_query: bool = False) -> set[str]:
    """Where words are not spaced, each character and each pair. A query needs only the pairs."""
    words: set[str] = set()
    for start, end in chunks(text, _BLOCK_CHARS):
        words.update(_WORD.findall(folded(text[start:end])))
    for run in [] if text.isascii() else [word for word in words if len(word) > 1 and _UNSPACED.match(word)]:
        words.remove(run)
        words.update(map("".join, pairwise(run)), () if is_query else run)
    return words


def folded(text: str) -> str:
    return text.lower() if text.isascii() else normalize("NFKC", text).lower()


def _brought(row: sa.Row[Any], manifest: Manifest, reader: PieceReader) -> Brought:
    count = manifest.fresh or (_OLD_STEP_MESSAGES if row.reused_in else None)
    raws, size = [], 0
    for batch in batches(reader.last_hashes(manifest.history, count)[::-1]):
        raws += reader.bodies(batch)
        if (size := size + sum(map(len, raws[-len(batch) :]))) > _MOST_BYTES:
            break
    extras = Extras() if manifest.extras == NOTHING else msgpack.decode(reader.body(manifest.extras), type=Extras)
    business = extras.business
    is_news = business and (business.turn is None or business.turn >= row.turn - 1 or not row.reused_in)
    given = [business.text] if business and is_news else []
    names = " ".join(filter(None, (row.session, row.user, row.model, row.error)))
    reply = read_reply(reader, row.reply) or b""
    is_first = not row.reused_in or manifest.fresh > _OLD_STEP_MESSAGES
    return Brought(row.seq, names, row.format, raws[::-1], is_first, reply, [*given, *(f.text for f in extras.facts)])
