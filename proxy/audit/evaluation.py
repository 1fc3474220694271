"""Playing eval cases under several policies, and checking their last prompts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from unicodedata import normalize

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.explanation import explain_plan, parts_of
from ctxfold.policies.planning.arguments import Arguments
from ctxfold.policies.planning.offline import OfflinePlanner, Planned
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Business, Extras
from ctxfold.policies.text.json import dump
from ctxfold.proxy.audit.cases import Case
from ctxfold.proxy.audit.cost import Bill, Rates, cache_pieces
from ctxfold.proxy.audit.replay import embedder_for

MEASURES = ("recall", "kept_out", "answers")


class Check(NamedTuple):
    case: str
    tags: tuple[str, ...]
    measure: str
    phrase: str
    passed: bool
    reason: str = ""


@dataclass
class Contender:
    name: str
    policy: Policy
    bill: Bill
    is_judged: bool  # the baselines are only there to compare with
    folded_cases: int = 0
    checks: list[Check] = field(default_factory=list)

    def run(self, case: Case, budget: int | None) -> Planned:
        """Plays every request of the case, and checks the last prompt, which it gives."""
        policy, state = self.policy.with_budget(budget), case.spec.state
        extras = Extras(
            business=None if state is None else Business(dump(state).decode()), embedder=embedder_for(policy)
        )
        whole = History.empty(case.id, case.request.format, policy.budget.encoding).reading(
            0, case.request.conversation
        )
        history, planner = whole.continued(0, ()), OfflinePlanner()
        for end in _request_ends(whole):
            history = history.continued(len(history), whole.messages[len(history) : end])
            request = replace(case.request, conversation=case.request.conversation[:end])
            played = planner.plan(Arguments(request, history, policy), extras)
            self.bill.add(cache_pieces(request, history, played.plan.state), played.plan.tokens_sent)
        self.folded_cases += played.plan.state.fold is not None
        self.checks += _prompt_checks(case, played)
        return played

    def score_answer(self, case: Case, answer: str | None) -> None:
        """`answer` is None when the prompt was too long for the model."""
        speech = (answer or "").rpartition("</think>")[2].strip()
        reason = "the prompt was too long for the model" if answer is None else f"the model said: {speech}"
        for phrases, wanted in ((case.spec.answer_contains, True), (case.spec.answer_excludes, False)):
            for phrase in phrases:
                passed = answer is not None and mentions([speech], phrase) == wanted
                self.checks.append(Check(case.id, case.spec.tags, "answers", phrase, passed, "" if passed else reason))

    def result(self, full: Bill) -> dict[str, Any]:
        by_tag = defaultdict(list)
        for check in self.checks:
            for tag in check.tags:
                by_tag[tag].append(check)
        return {
            "policy": self.name,
            **{measure: _share(self.checks, measure) for measure in MEASURES},
            "folded_cases": self.folded_cases,
            "tokens_per_turn": round(self.bill.tokens / self.bill.requests),
            "cost_per_turn": round(self.bill.cost / self.bill.requests),
            "cost_ratio": self.bill.cost / full.cost,
            "recall_by_tag": {tag: _share(checks, "recall") for tag, checks in sorted(by_tag.items())},
            "failures": [
                {"case": check.case, "measure": check.measure, "phrase": check.phrase, "reason": check.reason}
                for check in self.checks
                if not check.passed
            ],
        }


def contenders(baselines: dict[str, Policy], judged: dict[str, Policy], rates: Rates) -> list[Contender]:
    return [Contender(name, policy, Bill(rates), name in judged) for name, policy in (baselines | judged).items()]


def mentions(texts: Iterable[str], phrase: str) -> bool:
    """Case, spacing and Unicode form do not matter, but 598 is not in 5980, nor red in hundred."""
    phrase = normalize("NFKC", phrase).strip()
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    edges = phrase[0], phrase[-1]
    before = r"(?<!\d)(?<!\d[.,])" if edges[0].isdigit() else r"(?<![a-z])" if _is_latin(edges[0]) else ""
    after = r"(?!\d|[.,]\d)" if edges[1].isdigit() else r"(?![a-z])" if _is_latin(edges[1]) else ""
    return any(re.search(before + pattern + after, normalize("NFKC", text), re.IGNORECASE) for text in texts)


def _is_latin(character: str) -> bool:
    return character.isascii() and character.isalpha()


def _request_ends(history: History) -> list[int]:
    """A client sends a request before each reply, and one at the end."""
    return [at for at, message in enumerate(history.messages) if at and message.role == "assistant"] + [len(history)]


def _prompt_checks(case: Case, played: Planned) -> list[Check]:
    parts, checks = parts_of(played), []
    for measure, phrases in (("recall", case.spec.must_contain), ("kept_out", case.spec.must_not_contain)):
        for phrase in phrases:
            holder = next((part for part in parts if mentions([part.text], phrase)), None)
            passed = (holder is not None) == (measure == "recall")
            reason = "" if passed else f"in the {holder.layer} layer" if holder else _why_missing(phrase, played)
            checks.append(Check(case.id, case.spec.tags, measure, phrase, passed, reason))
    return checks


def _why_missing(phrase: str, played: Planned) -> str:
    sources = [message for message in explain_plan(played).messages if mentions([message.text], phrase)]
    if not sources:
        return "the conversation never says it"
    last = sources[-1]
    return f"turn {last.turn} was " + (f"dropped: {last.reason}" if last.fate == "dropped" else f"{last.fate} in part")


def _share(checks: Sequence[Check], measure: str) -> float | None:
    passes = [check.passed for check in checks if check.measure == measure]
    return sum(passes) / len(passes) if passes else None
