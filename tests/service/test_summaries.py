"""The checks that a model's summary must pass."""

import json

import pytest

from ctxfold.policies.conversation.history import History
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.memory.summaries import (
    Job,
    Rejected,
    checked_summary,
    next_job,
    stale_value,
    summary_prompt,
    usable,
)
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.state.extras import Discard, ModelSummary
from ctxfold.policies.text.tokens import counter
from tests.support.talk import assistant, small_talk, user

POLICY = preset("default")
REFUND = ["Can the 5980 plan be refunded?", "Please refund only 598."]
REFUND_ZH = ["5980的套餐能退吗？", "只退598。"]
BUDGET = ["My budget is 500.", "Actually, make it 600."]
RETURN = ["I want to return order RT-5521.", "Never mind, no return."]
README = ["Here is the README:\n\nNever use tabs. Port 8080 is taken."]


def history_of(statements, exchanges=3):
    talk = [*(message for text in statements for message in (user(text), assistant())), *small_talk(exchanges)]
    return History.empty("tenant", CHAT, POLICY.budget.encoding).reading(0, [json.dumps(m).encode() for m in talk])


def check(statements, answer, complete=True):
    history = history_of(statements)
    return checked_summary(answer, complete, history, Job(0, len(history)), POLICY)


@pytest.mark.parametrize(
    ("statements", "answer", "cause"),
    [
        ([], " \n", "empty"),
        (BUDGET, "FACT: My budget is 500.", "empty"),
        pytest.param([], "A talk about gardens. " * 200, "no shorter", id="long"),
        (
            BUDGET,
            "Goal: a brave knight rides north, slays dragons, frees elves, wins gold.",
            "few words",
        ),
        (BUDGET, "Goal: spend 650.", "'650', which its source does not"),
        (BUDGET, "Goal: spend 60.", "'60', which its source does not"),
        (RETURN, "Done: not RT-5522.", "'RT-5522', which"),
        ([], "Open: delivery on Friday.", "'Friday', which"),
        (["预算五百以内。"], "预算八百以内。", "八百"),
        (BUDGET, "Hard facts: the budget is 500.", "'500' as if"),
        (BUDGET, "Hard facts: 600 at first, now 500.", "'500' as if"),
        (REFUND, "Goal: a refund of 5980.", "'5980' as if"),
        (REFUND, "Goal: refund 5980 for the 598 plan.", "'5980' as if"),
        (REFUND, "Goal: for the 598 plan, refund 5980.", "'5980' as if"),
        (REFUND_ZH, "目标：退款5980，套餐598。", "'5980' as if"),
        (RETURN, "Open: the user wants to return order RT-5521.", "as if it still stood"),
        (README, "The user pasted a README that says not to use tabs.", "omits the user's '8080'"),
        (README, "The user pasted a README about tabs and port 8080.", "omits the user's 'Never use tabs.'"),
    ],
)
def test_a_bad_summary_is_rejected(statements, answer, cause):
    with pytest.raises(Rejected, match=cause):
        check(statements, answer)


def test_a_summary_that_is_cut_off_is_rejected():
    with pytest.raises(Rejected, match="cut off"):
        check([], "Goal: to talk about", complete=False)


@pytest.mark.parametrize(
    ("statements", "answer"),
    [
        (BUDGET, "1. Goal: spend at most 600.\n2. Open: nothing."),
        (BUDGET, "The budget was 500 and is now 600."),
        (REFUND, "Goal: a refund of 598."),
        (REFUND, "The user asked about the 5980 plan and wants only 598 back."),
        (REFUND_ZH, "用户问了5980的套餐，只退598。"),
        (RETURN, "The user does not want to return order RT-5521."),
    ],
)
def test_a_faithful_summary_is_accepted(statements, answer):
    assert check(statements, answer).text == answer


@pytest.mark.parametrize(("statements", "text"), [(BUDGET, "Budget: 500."), (RETURN, "Open: return order RT-5521.")])
def test_a_summary_goes_stale_when_the_user_changes_their_mind(statements, text):
    history = history_of(statements)
    summary = ModelSummary(0, 2, text)
    assert [bool(stale_value(summary, ledger_of(history, end, POLICY))) for end in (2, 4)] == [False, True]


def test_a_proposed_fact_counts_only_in_the_users_own_words():
    statements = ["The cellar floods in spring.", "Locker 4411 is mine.", "Is room 12 free?", *README]
    proposals = [
        "The cellar floods in spring",
        "Their locker is 4411",
        "Locker 4411",
        "Locker 9999",
        "The user is rich",
    ]
    proposals += ["Room 12 is free", "Never use tabs.", "Port 8080 is taken"]
    summary = check(statements, "No tabs, port 8080.\n" + "\n".join(f"FACT: {text}" for text in proposals))
    assert [fact.text for fact in summary.facts] == statements[:2]


def test_summaries_follow_on_and_roll_up():
    history, one, two = history_of([], 10), ModelSummary(0, 4, "one"), ModelSummary(4, 10, "two")
    assert next_job(history, (one,), 2, 16_000) == Job(4, 18)
    job = next_job(history, (one, two), 2, 16_000)
    assert job == Job(0, 18, (one, two))
    source = summary_prompt(history, job, 100, 16_000)[1]["content"]
    assert "] one" in source and "[turn 6 user]" in source and "[turn 5 " not in source
    assert usable([one, two, whole := ModelSummary(0, 18, "all")], 18) == [whole]
    assert usable([one, two, whole], 12) == [one, two]


@pytest.mark.parametrize("exchanges", [5, 300])
def test_the_source_keeps_to_its_limit_and_leaves_out_discards(exchanges):
    history = history_of(BUDGET, exchanges)
    prompt = summary_prompt(history, next_job(history, (), 2, 400), 100, 400, [Discard("id", BUDGET[0])])
    assert counter(history.encoding)(prompt[1]["content"]) <= 450
    assert "500" not in prompt[1]["content"]
