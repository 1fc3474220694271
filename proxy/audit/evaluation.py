"""Playing eval cases under several policies, and checking their last prompts."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple
from unicodedata import normalize

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.explanation import explain_plan, parts_of
from ctxfold.policies.explain.loss import Loss, Taken, taken_values
from ctxfold.policies.formats.request import Request
from ctxfold.policies.planning.arguments import Arguments
from ctxfold.policies.planning.offline import OfflinePlanner, Planned
from ctxfold.policies.settings.policy import Policy, preset
from ctxfold.policies.state.extras import Business, Extras
from ctxfold.policies.text.json import dump
from ctxfold.proxy.audit.cases import Case
from ctxfold.proxy.audit.logged import embedder_for
from ctxfold.proxy.costs.prices import PriceList
from ctxfold.proxy.costs.spend import Accountant, Prompt, Spend

MEASURES = ("recall", "kept_out", "answers")


class Check(NamedTuple):
    case: str
    tags: tuple[str, ...]
    measure: str
    phrase: str
    passed: bool
    reason: str = ""


class Script:
    """A case's requests, each with the values that its reply took. All the contenders play the same one."""

    def __init__(self, case: Case, encoding: str) -> None:
        whole = History.empty(case.id, case.request.format, encoding).reading(
            0, [*case.request.conversation, *case.reply]
        )
        self._case, self._whole = case, whole
        # A client sends a request before each reply, and one at the end.
        replies = (at for at, message in enumerate(whole.messages) if at and message.role == "assistant")
        last = len(case.request.conversation)
        self._ends = [*(at for at in replies if at < last), last]
        self._taken: dict[int, list[Taken]] = {}

    def __iter__(self) -> Iterator[tuple[Request, History, list[Taken]]]:
        whole, history = self._whole, self._whole.continued(0, ())
        for end in self._ends:
            history = history.continued(len(history), whole.messages[len(history) : end])
            request = replace(self._case.request, conversation=self._case.request.conversation[:end])
            if end not in self._taken:
                self._taken[end] = taken_values(request, history, whole.messages[end : end + 1])
            yield request, history, self._taken[end]


@dataclass
class Contender:
    name: str
    policy: Policy
    budget: int | None  # from the command line
    accountant: Accountant
    is_judged: bool  # the baselines are only there to compare with
    spend: Spend = field(default_factory=Spend)
    loss: Loss = field(default_factory=Loss)
    folded_cases: int = 0
    checks: list[Check] = field(default_factory=list)

    def run(self, case: Case, script: Script, budget: int | None) -> Planned:
        """Plays every request of the case, and checks the last prompt, which it gives."""
        policy, state = self.policy.with_budget(budget), case.spec.state
        extras = Extras(
            business=None if state is None else Business(dump(state).decode()), embedder=embedder_for(policy)
        )
        planner, before, now = OfflinePlanner(), 0, time.time()
        for number, (request, history, taken) in enumerate(script, 1):
            played = planner.plan(Arguments(request, history, policy), extras)
            plan, fixed = played.plan, request.fixed_tokens(history.encoding)
            whole = self.accountant.unlogged(case.spec.model, now, Prompt(plan.tokens_in, before), fixed)
            reused = plan.reused_tokens(played.previous, plan.tokens_in - before)
            self.spend += self.accountant.instead(whole, Prompt(plan.tokens_sent, reused))
            self.loss.add(taken, history, plan.state, f"{case.id}, request {number} (turn {history.turn})")
            before = plan.tokens_in
        self.folded_cases += plan.state.fold is not None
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

    def result(self) -> dict[str, Any]:
        by_tag = defaultdict(list)
        for check in self.checks:
            for tag in check.tags:
                by_tag[tag].append(check)
        return {
            "policy": self.name,
            "budget": self.budget,
            **{measure: _share(self.checks, measure) for measure in MEASURES},
            "folded_cases": self.folded_cases,
            "tokens_per_turn": round(self.spend.tokens_sent / self.spend.calls),
            "cost_per_turn": round(self.spend.billed / self.spend.calls),
            "money": self.spend.figures()["cost"],
            "cost_ratio": self.spend.cost_ratio,
            "values": self.loss.taken,
            "values_kept": self.loss.share_kept,
            "misses": self.loss.listed(),
            "recall_by_tag": {tag: _share(checks, "recall") for tag, checks in sorted(by_tag.items())},
            "failures": [
                {"case": check.case, "measure": check.measure, "phrase": check.phrase, "reason": check.reason}
                for check in self.checks
                if not check.passed
            ],
        }


def contenders(judged: dict[str, Policy], budgets: Sequence[int], prices: PriceList) -> list[Contender]:
    """The full history, and then at each budget truncation and the judged policies."""
    accountant, policies = Accountant(prices), {"truncate": preset("truncate")} | judged
    sizes: Sequence[int | None] = budgets or (None,)
    others = product(sizes, policies.items())
    return [
        Contender("full history", preset("passthrough"), None, accountant, False),
        *(Contender(name, policy, budget, accountant, name in judged) for budget, (name, policy) in others),
    ]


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
