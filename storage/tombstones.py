"""Prompts that quoted something erased. Only what the client sent is left of them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import sqlalchemy as sa
from msgspec.structs import replace

from ctxfold.storage.database import batches, insert_new
from ctxfold.storage.manifest import Manifest, read_manifest
from ctxfold.storage.pieces import NOTHING, Bundle, Damaged, PieceReader, insert_pieces
from ctxfold.storage.states import Scope
from ctxfold.storage.tables import garbage, requests
from ctxfold.storage.targets import Condition


def requests_quoting(connection: sa.Connection, scope: Scope, keys: set[bytes], among: Condition) -> list[str]:
    """Those of a user's requests whose plan saw one of these entries of their profile."""
    theirs = among, requests.c.tenant == scope.tenant, requests.c.user == scope.user
    return [
        request_id for request_id, _, manifest in _manifests(connection, *theirs) if keys.intersection(manifest.quotes)
    ]


def entomb(connection: sa.Connection, request_ids: Sequence[str]) -> None:
    for batch in batches(request_ids):
        for request_id, digest, manifest in _manifests(connection, requests.c.id.in_(batch)):
            if manifest.erased:
                continue
            bundle = Bundle()
            gone = dict.fromkeys(("extras", "previous", "state"), NOTHING)
            tombstone = replace(manifest, sent=None, also=(), quotes=(), erased=True, **gone).add_to(bundle)
            insert_pieces(connection, bundle)
            connection.execute(requests.update().where(requests.c.id == request_id).values(manifest=tombstone))
            connection.execute(insert_new(garbage, connection.dialect.name).values(hash=digest))


def _manifests(connection: sa.Connection, *chosen: Condition) -> Iterator[tuple[str, bytes, Manifest]]:
    reader = PieceReader(connection)
    for batch in batches(connection.execute(sa.select(requests.c.id, requests.c.manifest).where(*chosen)).all()):
        with suppress(Damaged):
            reader.many([digest for _, digest in batch])
        for request_id, digest in batch:
            with suppress(Damaged):
                yield request_id, digest, read_manifest(reader, digest)
