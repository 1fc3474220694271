"""What `explain` prints."""

import msgspec

from ctxfold.policies.explain.find import Finding
from ctxfold.policies.explain.provenance import Explanation, Fact, Part
from ctxfold.proxy.audit.logged import Reader, caveats, explain_record, find_in
from ctxfold.proxy.common.terminal import moment, print_json, print_table, say, shortened
from ctxfold.storage.records import Record
from ctxfold.storage.rows import columns

_HEADER = ("id", "kind", "session", "turn", "model", "policy", "action", "tokens_in", "tokens_sent", "budget")
_TEXT_WIDTH = 100


def print_explanation(record: Record, phrase: str | None, *, ledger: bool, as_json: bool) -> None:
    reader = Reader()
    explanation = explain_record(record, reader)
    finding = find_in(record, reader, explanation, phrase) if explanation and phrase else None
    if as_json:
        header = columns(record.row, *_HEADER)
        header |= {"reason": record.manifest.reason, "erased": record.manifest.erased, "caveats": caveats(record)}
        print_json(header | msgspec.to_builtins(finding or explanation or {}))
        return
    print_header(record)
    if finding:
        _print_finding(finding)
    elif explanation:
        _print_warnings(explanation)
        _print_prompt(explanation)
        if ledger:
            _print_ledger(explanation)


def print_header(record: Record) -> None:
    row = record.row
    budget = f", budget {row['budget']:,}" if row["budget"] else ""
    say(f"Request {row['id']} at {moment(row['at'])}, turn {row['turn']} of {shortened(row['session'], 80)}")
    say(f"Policy {row['policy']}: {row['action']} ({record.manifest.reason})")
    say(f"{row['tokens_in']:,} tokens received, {row['tokens_sent']:,} sent{budget}")
    for caveat in caveats(record):
        say(f"Note: {caveat}")


def layer_of(part: Part) -> str:
    return f"{part.block}/{part.layer}" if part.block else part.layer


def quotation(speaker: str, text: str) -> str:
    return shortened(f"{speaker}: {text}" if speaker else text, _TEXT_WIDTH)


def _print_warnings(explanation: Explanation) -> None:
    for conflict in explanation.conflicts:
        say(f"\nConflict: {conflict.reason}")
        say(f"  turn {conflict.state_turn} {quotation('application', conflict.state)}")
        say(f"  turn {conflict.turn} {quotation('user', conflict.said)}")
    if explanation.unpinned:
        say("\nPinned, but the memory had no room:")
    for fact in explanation.unpinned:
        say(f"  turn {fact.turn} {quotation(fact.speaker, fact.text)}")


def _print_prompt(explanation: Explanation) -> None:
    say("\nThe prompt\n")
    print_table(
        ("layer", "turn", "state", "score", "tokens", "reason", "text"),
        (
            (layer_of(p), p.turn, p.state, p.score, p.tokens, p.reason, quotation(p.speaker, p.text))
            for p in explanation.parts
        ),
    )
    say("\nThe conversation\n")
    print_table(
        ("turn", "tokens", "fate", "reason", "text"),
        ((m.turn, m.tokens, m.fate, m.reason, quotation(m.role, m.text)) for m in explanation.messages),
    )


def _print_ledger(explanation: Explanation) -> None:
    def story(fact: Fact) -> str:
        return ", ".join(f"{step.event} at {step.turn}" for step in fact.history[1:])

    say("\nThe ledger\n")
    print_table(
        ("turn", "kind", "scene", "stage", "score", "state", "held in", "history", "text"),
        (
            (
                f.turn,
                f.kind,
                f.scene_name or f.scene,
                f.stage,
                f.score,
                f.state,
                f.place,
                story(f),
                quotation("", f.text),
            )
            for f in explanation.facts
        ),
    )
    if explanation.snapshots:
        say("\nScene snapshots\n")
        print_table(
            ("scene", "from turn", "to", "statements", "name"),
            ((s.scene, s.first_turn, s.last_turn, len(s.lines), s.name) for s in explanation.snapshots),
        )


def _print_finding(finding: Finding) -> None:
    places = (("prompt", "layer", finding.in_prompt), ("conversation", "fate", finding.in_history))
    for place, column, occurrences in places:
        say(f'\n"{finding.phrase}" is {"" if occurrences else "not "}in the {place}' + (":\n" if occurrences else "."))
        if occurrences:
            rows = ((s.turn, s.where, s.reason, f"{s.speaker}: {s.excerpt}") for s in occurrences)
            print_table(("turn", column, "reason", "text"), rows)
    if unrecalled := [each for each in finding.in_history if each.not_recalled]:
        say("\n" + "\n".join(f"Turn {each.turn} was not recalled: {each.not_recalled}." for each in unrecalled))
