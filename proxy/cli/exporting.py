"""What `log export` writes. Each function gives the exit status."""

import sys
from dataclasses import replace

from proxy.cli.output import inert, print_json
from proxy.records import as_document
from storage.database import Database
from storage.pieces import Damaged
from storage.records import Filter, NotFound, Record, Row, check_one_tenant, each_record, list_requests, read_record


class _Unwritable(Exception):
    """Carries a failure of the output past the database, which would take it for its own."""


async def export_requests(database: Database, only: Filter) -> int:
    damaged = []

    def write(row: Row, record: Record | Damaged) -> None:
        if isinstance(record, Damaged):
            damaged.append(row["id"])
            print(inert(f"ctxfold: {row['id']} is damaged and left out: {record}"), file=sys.stderr)
            return
        try:
            print_json(as_document(record), indent=None)
        except OSError as error:
            raise _Unwritable(error) from None

    await _newest(database, only)
    try:
        await database.read(each_record, only, write)
    except _Unwritable as failure:
        raise failure.args[0] from None
    return int(bool(damaged))


async def export_case(database: Database, only: Filter) -> int:
    from proxy.audit.export import as_case  # loads the engine, which a plain export does not need

    newest = await _newest(database, replace(only, kind="chat"))
    if newest is None:
        raise NotFound("no request of this session matches")
    print_json(as_case(await database.read(read_record, newest["id"])), indent=None)
    return 0


async def _newest(database: Database, only: Filter) -> Row | None:
    """A mistyped session must not look like one with nothing to export."""
    await database.read(check_one_tenant, only)
    if only.session and not await database.read(list_requests, Filter(only.tenant, only.session), 1):
        raise NotFound(f"no session has the id {only.session!r}")
    return next(iter(await database.read(list_requests, only, 1)), None)
