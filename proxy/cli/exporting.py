"""What `log export` writes. Each function gives the exit status."""

import sys
from dataclasses import replace

from ctxfold.proxy.audit.documents import as_document
from ctxfold.proxy.cli.options import check_filter
from ctxfold.proxy.common.terminal import inert, print_json
from ctxfold.storage.database import Database
from ctxfold.storage.pieces import Damaged
from ctxfold.storage.records import Filter, NotFound, Record, each_record, list_requests, read_record
from ctxfold.storage.rows import Row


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

    await check_filter(database, only)
    try:
        await database.read(each_record, only, write)
    except _Unwritable as failure:
        raise failure.args[0] from None
    return int(bool(damaged))


async def export_case(database: Database, only: Filter) -> int:
    from ctxfold.proxy.audit.export import as_case  # loads the engine, which a plain export does not need

    await check_filter(database, only)
    newest = await database.read(list_requests, replace(only, kind="chat"), 1)
    if not newest:
        raise NotFound("no request of this session matches")
    print_json(as_case(await database.read(read_record, newest[0]["id"])), indent=None)
    return 0
