"""`demo`, `explain`, `replay` and `eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxfold.proxy.cli.options import (
    AsJson,
    ConfigFile,
    Db,
    RequestId,
    Session,
    Since,
    Tenant,
    User,
    check_filter,
    with_log,
)

if TYPE_CHECKING:
    from ctxfold.proxy.audit.sending import Sending
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database

app = typer.Typer()

Policies = Annotated[
    list[str] | None, typer.Option("--policy", metavar="NAME|FILE", help="A preset or a policy file. May be repeated.")
]
Budgets = Annotated[
    list[str] | None,
    typer.Option("--budget", metavar="TOKENS", help="The size of the whole prompt. Several: 8000,16000,32000."),
]
SendTo = Annotated[str | None, typer.Option("--upstream", metavar="URL", help="With --send: the base URL.")]
SendModel = Annotated[str | None, typer.Option("--model", metavar="NAME", help="With --send: the model to ask.")]


@app.command()
def demo(
    db: Annotated[str | None, typer.Option(metavar="PATH|URL", help="Keep the log in this new database.")] = None,
) -> None:
    """Play long conversations through the proxy against a scripted upstream. Needs no key and no network."""
    import asyncio
    import tempfile

    from ctxfold.proxy.common.logs import configure_logging
    from ctxfold.proxy.demo.show import run_demo

    configure_logging(quiet=True)
    with tempfile.TemporaryDirectory(prefix="ctxfold-demo-") as folder:
        asyncio.run(run_demo(db or f"{folder}/demo.db", is_kept=bool(db)))


@app.command()
def explain(
    request_id: RequestId,
    find: Annotated[str | None, typer.Option(metavar="TEXT", help="Say only where this phrase went.")] = None,
    session: Session = None,
    tenant: Tenant = None,
    ledger: Annotated[bool, typer.Option("--ledger", help="Also list every item's states, and the scenes.")] = False,
    config: ConfigFile = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Say what a prompt held and why, and what became of each original message."""
    from ctxfold.proxy.cli.explaining import print_explanation
    from ctxfold.storage.records import Filter, Record, read_record

    async def read(database: "Database", _: "Config") -> Record:
        await check_filter(database, only := Filter(tenant, session))
        return await database.read(read_record, request_id, only)

    if find is not None and not find.strip():
        raise typer.BadParameter("--find needs some text")
    record = with_log(config, db, read)
    print_explanation(record, find, ledger=ledger, as_json=as_json)


@app.command()
def replay(
    request_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A request id, or 'last'.")] = None,
    policy: Policies = None,
    budget: Budgets = None,
    send: Annotated[bool, typer.Option("--send", help="Send the prompt again, and show both replies.")] = False,
    model: SendModel = None,
    upstream: SendTo = None,
    session: Session = None,
    user: User = None,
    since: Since = None,
    tenant: Tenant = None,
    everything: Annotated[bool, typer.Option("--all", help="Every logged request.")] = False,
    config: ConfigFile = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Plan logged requests again: check that the bytes are the same, or see what another policy would do."""
    from ctxfold.proxy.cli.replaying import replay_one, replay_traffic, variants_of
    from ctxfold.storage.records import Filter, read_record

    is_traffic = bool(session or user or everything) or since is not None
    if is_traffic == (request_id is not None):
        raise typer.BadParameter("give either an ID, or traffic: --session, --user, --since or --all")
    budgets = _budgets(budget)
    if (send and is_traffic) or (max(len(policy or ()), len(budgets)) > 1 and not is_traffic):
        raise typer.BadParameter("--send takes one ID" if send else "one ID takes one --policy and one --budget")
    sending = _sending(send, model, upstream, config)

    async def run(database: "Database", settings: "Config") -> int:
        variants = variants_of(policy or (), budgets, settings)
        if request_id is None:
            only = Filter(tenant, session, user, since=since)
            return await replay_traffic(database, settings, only, variants, as_json=as_json)
        record = await database.read(read_record, request_id)
        return await replay_one(record, settings, variants[0][1] if variants else None, sending, as_json=as_json)

    raise typer.Exit(with_log(config, db, run))


@app.command("eval")
def eval_(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Transcripts, or cases with expectations. [default: the built-in set]"
        ),
    ] = None,
    policy: Policies = None,
    budget: Budgets = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="Exit with 1 below this. [default: 0.9 for expectations]"),
    ] = None,
    send: Annotated[bool, typer.Option("--send", help="Also score a real model's answers.")] = False,
    model: SendModel = None,
    upstream: SendTo = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Play conversations under full history, truncation and your policies: what each costs, and what it loses."""
    from ctxfold.proxy.cli.evaluating import run_eval
    from ctxfold.proxy.config.settings import load_config

    if threshold is not None and not 0 <= threshold <= 1:  # the range check lets nan through
        raise typer.BadParameter("--threshold must be between 0 and 1")
    sending = _sending(send, model, upstream, config)
    raise typer.Exit(
        run_eval(files or [], policy or (), load_config(config), _budgets(budget), threshold, sending, as_json=as_json)
    )


def _budgets(given: list[str] | None) -> list[int]:
    words = [word.strip() for listed in given or () for word in listed.split(",")]
    if not all(word.isdecimal() and 100 <= int(word) <= 100_000_000 for word in words):
        raise typer.BadParameter("--budget takes whole numbers from 100 to 100000000, such as 8000 or 8000,16000")
    return list(dict.fromkeys(map(int, words)))


def _sending(send: bool, model: str | None, upstream: str | None, config: Path | None) -> "Sending | None":
    from ctxfold.proxy.audit.sending import Sending
    from ctxfold.proxy.config.settings import load_config

    if not send:
        if model or upstream:
            raise typer.BadParameter("--model and --upstream apply only with --send")
        return None
    if not (upstream or config):  # a prompt that was meant for a local model must not leave by default
        raise typer.BadParameter("--send needs --upstream or --config to say where the prompt goes")
    load_config(upstream=upstream)  # refuses a bad URL before any work is done
    return Sending(model, upstream)
