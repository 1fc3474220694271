"""`demo`, `explain`, `replay` and `eval`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctxfold.proxy.cli import options
from ctxfold.proxy.cli.options import check_filter, with_log

if TYPE_CHECKING:
    from ctxfold.proxy.audit.sending import Sending
    from ctxfold.proxy.config.settings import Config
    from ctxfold.storage.database import Database


_policies = click.option(
    "--policy", multiple=True, metavar="NAME|FILE", help="A preset or a policy file. May be repeated."
)
_budgets_option = click.option(
    "--budget", multiple=True, metavar="TOKENS", help="The size of the whole prompt. Several: 8000,16000,32000."
)
_send_model = click.option("--model", metavar="NAME", help="With --send: the model to ask.")
_send_to = click.option("--upstream", metavar="URL", help="With --send: the base URL.")


@click.command()
@click.option("--db", metavar="PATH|URL", help="Keep the log in this new database.")
def demo(db: str | None) -> None:
    """Play long conversations through the proxy against a scripted upstream. Needs no key and no network."""
    import asyncio
    import tempfile

    from ctxfold.proxy.common.logs import configure_logging
    from ctxfold.proxy.demo.show import run_demo

    configure_logging(quiet=True)
    with tempfile.TemporaryDirectory(prefix="ctxfold-demo-") as folder:
        asyncio.run(run_demo(db or f"{folder}/demo.db", is_kept=bool(db)))


@click.command()
@options.request_id
@click.option("--find", metavar="TEXT", help="Say only where this phrase went.")
@options.session
@options.tenant
@click.option("--ledger", is_flag=True, help="Also list every item's states, and the scenes.")
@options.on_the_log
def explain(
    request_id: str,
    find: str | None,
    session: str | None,
    tenant: str | None,
    ledger: bool,
    config: Path | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Say what a prompt held and why, and what became of each original message.

    ID is a request id, or 'last'.
    """
    from ctxfold.proxy.cli.explaining import print_explanation
    from ctxfold.storage.records import Filter, Record, read_record

    async def read(database: "Database", _: "Config") -> Record:
        await check_filter(database, only := Filter(tenant, session))
        return await database.read(read_record, request_id, only)

    if find is not None and not find.strip():
        raise click.BadParameter("--find needs some text")
    record = with_log(config, db, read)
    print_explanation(record, find, ledger=ledger, as_json=as_json)


@click.command()
@click.argument("request_id", metavar="[ID]", required=False)
@_policies
@_budgets_option
@click.option("--send", is_flag=True, help="Send the prompt again, and show both replies.")
@_send_model
@_send_to
@options.session
@options.user
@options.since
@options.tenant
@click.option("--all", "everything", is_flag=True, help="Every logged request.")
@options.on_the_log
def replay(
    request_id: str | None,
    policy: tuple[str, ...],
    budget: tuple[str, ...],
    send: bool,
    model: str | None,
    upstream: str | None,
    session: str | None,
    user: str | None,
    since: float | None,
    tenant: str | None,
    everything: bool,
    config: Path | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Plan logged requests again: check that the bytes are the same, or see what another policy would do.

    ID is a request id, or 'last'.
    """
    from ctxfold.proxy.cli.replaying import replay_one, replay_traffic, variants_of
    from ctxfold.storage.records import Filter, read_record

    is_traffic = bool(session or user or everything) or since is not None
    if is_traffic == (request_id is not None):
        raise click.BadParameter("give either an ID, or traffic: --session, --user, --since or --all")
    budgets = _budgets(budget)
    if (send and is_traffic) or (max(len(policy), len(budgets)) > 1 and not is_traffic):
        raise click.BadParameter("--send takes one ID" if send else "one ID takes one --policy and one --budget")
    sending = _sending(send, model, upstream, config)

    async def run(database: "Database", settings: "Config") -> int:
        variants = variants_of(policy, budgets, settings)
        if request_id is None:
            only = Filter(tenant, session, user, since=since)
            return await replay_traffic(database, settings, only, variants, as_json=as_json)
        record = await database.read(read_record, request_id)
        return await replay_one(record, settings, variants[0][1] if variants else None, sending, as_json=as_json)

    sys.exit(with_log(config, db, run))


@click.command("eval")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=Path)
@_policies
@_budgets_option
@click.option(
    "--threshold", type=float, metavar="SHARE", help="Exit with 1 below this. [default: 0.9 for expectations]"
)
@click.option("--send", is_flag=True, help="Also score a real model's answers.")
@_send_model
@_send_to
@options.config
@options.as_json
def eval_(
    files: tuple[Path, ...],
    policy: tuple[str, ...],
    budget: tuple[str, ...],
    threshold: float | None,
    send: bool,
    model: str | None,
    upstream: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Play conversations under full history, truncation and your policies: what each costs, and what it loses.

    Each FILE holds transcripts, or cases with expectations. Without one, the built-in set is played.
    """
    from ctxfold.proxy.cli.evaluating import run_eval
    from ctxfold.proxy.config.settings import load_config

    if threshold is not None and not 0 <= threshold <= 1:  # which refuses nan too
        raise click.BadParameter("--threshold must be between 0 and 1")
    sending = _sending(send, model, upstream, config)
    sys.exit(run_eval(files, policy, load_config(config), _budgets(budget), threshold, sending, as_json=as_json))


def _budgets(given: tuple[str, ...]) -> list[int]:
    words = [word.strip() for listed in given for word in listed.split(",")]
    if not all(word.isdecimal() and 100 <= int(word) <= 100_000_000 for word in words):
        raise click.BadParameter("--budget takes whole numbers from 100 to 100000000, such as 8000 or 8000,16000")
    return list(dict.fromkeys(map(int, words)))


def _sending(send: bool, model: str | None, upstream: str | None, config: Path | None) -> "Sending | None":
    from ctxfold.proxy.audit.sending import Sending
    from ctxfold.proxy.config.settings import load_config

    if not send:
        if model or upstream:
            raise click.BadParameter("--model and --upstream apply only with --send")
        return None
    if not (upstream or config):  # a prompt that was meant for a local model must not leave by default
        raise click.BadParameter("--send needs --upstream or --config to say where the prompt goes")
    load_config(upstream=upstream)  # refuses a bad URL before any work is done
    return Sending(model, upstream)
