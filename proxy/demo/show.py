"""Playing the demo, and telling what happened from its log."""

import asyncio
import shlex
import sys
from contextlib import suppress
from typing import NamedTuple

from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.audit.logged import explain_record
from ctxfold.proxy.common.terminal import print_table, progress, say, shortened
from ctxfold.proxy.costs.spend import basis_in_words
from ctxfold.proxy.demo.conversations import Conversation, conversations
from ctxfold.proxy.demo.stage import BUDGET, TENANT, Stage, open_stage
from ctxfold.proxy.stats.tally import Tally
from ctxfold.storage.records import Filter, Record, count_requests, list_requests, read_record
from ctxfold.storage.rows import Row

_FEATURED = "support-chat"


class Played(NamedTuple):
    conversation: Conversation
    rows: list[Row]  # newest first


async def run_demo(db: str, *, is_kept: bool) -> None:
    async with open_stage(db) as stage:
        database = stage.services.database
        if await database.read(count_requests, Filter()):
            raise SettingsError(f"{database.name} already holds a log; give the demo a new file")
        say(f"Playing conversations through ctxfold with a budget of {BUDGET:,} tokens.")
        say("The upstream is scripted: no model runs, no key is used and nothing leaves this machine.\n")
        played = await _play_all(stage)
        newest = next(rows[0] for conversation, rows in played if conversation.session == _FEATURED)
        _print_prompt(await database.read(read_record, newest["id"]))
        _print_savings(await Tally(stage.services.config).add_all(database, Filter()), played)
        if is_kept:
            say(f"\nThe log is kept. Try:  ctxfold explain {newest['id']} --db {shlex.quote(db)}")
        if sys.stdin.isatty() and sys.stdout.isatty():
            say(f"\nThe inspector shows all of this at\n\n    {stage.inspector}\n\nPress Ctrl-C to stop.")
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        else:
            say("\nOn a terminal, the demo ends by serving the inspector with this data.")


async def _play_all(stage: Stage) -> list[Played]:
    scripts, played = conversations(), []
    with progress("Playing", sum(len(script.messages) for script in scripts)) as advance:
        for script in scripts:
            await stage.play(script, advance)
            only = Filter(session=script.session)
            played.append(Played(script, await stage.services.database.read(list_requests, only, len(script.messages))))
    return played


def _print_prompt(record: Record) -> None:
    row, explanation = record.row, explain_record(record)
    assert explanation  # nothing erases during the demo
    say(f"The last prompt of {row['session']}: {row['tokens_in']:,} tokens received, {row['tokens_sent']:,} sent.\n")
    added = record.state.added_texts()
    for part in explanation.parts:
        if part.layer in ("instructions", "recent", "newest"):
            front, behind = added.get(part.message, ("", "")) if part.message is not None else ("", "")
            say(f"{part.speaker}: {front}{shortened(part.text, 100)}{behind}")


def _print_savings(tally: Tally, played: list[Played]) -> None:
    table = []
    for conversation, rows in played:
        spend, folds = (
            tally.sessions[TENANT, conversation.session].spend,
            sum(row["action"] == "folded" for row in rows),
        )
        changes = f"{spend.tokens_sent / spend.tokens_in - 1:+.0%}", f"{(spend.cost_ratio or 1) - 1:+.0%}"
        table.append((conversation.session, len(rows), folds, spend.tokens_in, spend.tokens_sent, *changes))
    say()
    print_table(("conversation", "requests", "folds", "received", "sent", "tokens", "cost"), table)
    report = tally.money()
    say(f"\n{basis_in_words(report['basis'], report['prices'])}")
    say("next-visit is a new chat by the same customer: it grows, because their profile is added to it.")
