"""Budgets, cut points and what a fold does to the messages that it keeps."""

import json
import re

import pytest

from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.state.extras import ModelSummary
from tests.engine.player import Player
from tests.support.talk import assistant, requests_of, small_talk, system, tool_step, user

LOG = "line of build output with nothing of note\n"


def loop(steps, result=LOG * 30, **extra):
    return [m for n in range(steps) for m in tool_step("run", {"command": f"make part{n}"}, result, **extra)]


def test_a_request_under_budget_is_not_touched():
    messages = [system(), *small_talk(3), user("Go on.")]
    sent = Player(2000).send(messages)
    assert (sent.plan.action, sent.messages) == ("passed", messages)


@pytest.mark.parametrize(
    ("budget", "extras", "fields", "expected"),
    [
        (None, {}, {}, 32_013),
        (None, {"window": 8000}, {}, 5600),
        (None, {"window": 8000}, {"max_completion_tokens": 4000}, 4000),
        (None, {"window": 2048}, {"max_tokens": 4096}, 1433),
        (7000, {"window": 8000}, {}, 7000),
        (9000, {"window": 8000}, {}, 7200),
        (3000, {"calibration": 1.5}, {}, 2000),
    ],
)
def test_the_budget_follows_the_window_the_output_and_the_calibration(budget, extras, fields, expected):
    assert Player(budget).send([system(), user("Hi")], fields, **extras).plan.budget == expected


def test_tool_definitions_count_against_the_budget():
    tools = [{"type": "function", "function": {"name": f"tool{n}", "description": LOG * 5}} for n in range(10)]
    messages = [system(), *small_talk(8), user("Go on.")]
    assert Player(1500).send(messages).plan.action == "passed"
    assert Player(1500).send(messages, {"tools": tools}).plan.action == "folded"


def test_a_call_and_its_results_stay_or_go_together_wherever_the_budget_ends():
    messages = [system(), user("Build it."), *loop(3), assistant("Built."), user("And now?")]
    shapes = {"".join(m["role"][0] for m in Player(b).send(messages).messages) for b in range(150, 1100, 25)}
    assert len(shapes) > 2
    assert all(shape.count("at") == shape.count("t") and "ut" not in shape for shape in shapes)


def test_a_result_over_budget_goes_whole_and_is_clipped_only_past_the_window():
    messages = [system(), user("Build it."), *loop(1, "START\n" + LOG * 400 + "END")]
    assert Player(1000).send(messages).messages == messages
    clipped = Player(1000).send(messages, window=2000)
    assert clipped.plan.tokens_sent < 1800
    result = clipped.messages[-1]["content"]
    assert result.startswith("START")
    assert result.endswith("END")
    assert "characters cut here" in result


def test_a_user_message_past_the_window_is_refused_or_clipped_by_policy():
    messages = [system(), user(LOG * 400)]
    with pytest.raises(MessageTooLong, match="maximum context length is 2000"):
        Player().send(messages, window=2000)
    player = Player(budget={"oversize_user_message": "clip"})
    assert "characters cut here" in player.send(messages, window=2000).text


def test_calls_that_share_an_id_are_paired_by_position():
    calls = [{"id": "x", "type": "function", "function": {"name": n, "arguments": "{}"}} for n in ("first", "second")]
    results = [{"role": "tool", "tool_call_id": "x", "content": json.dumps({"id": i})} for i in ("AAA111", "BBB222")]
    opening = [user("Look up both."), {"role": "assistant", "content": None, "tool_calls": calls}, *results]
    sent = Player(1000).play([system(), *opening, {**assistant(), "tool_calls": None}, user("Build."), *loop(6)])
    assert re.match(r"first\(\) -> .*AAA111.*\nsecond\(\) -> .*BBB222", sent.layer("calls"))


def test_part_lists_fold_like_strings_and_keep_their_images():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    talk = [
        {**m, "content": [{"type": "text", "text": m["content"]}]}
        for m in [user("Ticket ZX-4471."), assistant(), *small_talk(20)]
    ]
    newest = user([{"type": "text", "text": "See this."}, image])
    sent = Player(1200).send([system(), *talk, newest])
    assert "ZX-4471" in sent.messages[1]["content"][0]["text"]
    assert sent.messages[-1] == newest


def test_unknown_fields_of_kept_calls_arrive_unchanged():
    extra = {"reasoning_content": "", "extra_content": {"google": {"thought_signature": "abc"}}, "novel": [1]}
    messages = [system(), user("Build it."), *loop(12, **extra)]
    sent = Player(1500).play(messages)
    assert sent.plan.state.fold
    assert sent.messages[-2:] == messages[-2:]


def test_signed_thinking_is_stripped_before_a_fold_and_kept_after_it():
    signed = {"thinking_blocks": [{"type": "thinking", "thinking": "hm", "signature": "s"}]}
    player, seen = Player(2500), []
    for asked in requests_of([system(), user("Build it."), *loop(14, **signed)]):
        sent = player.send(asked)
        seen.append((sent.plan.action, ["thinking_blocks" in m for m in sent.messages if m["role"] == "assistant"]))
    fold = [action for action, _ in seen].index("folded")
    assert all(seen[fold - 1][1])
    assert not any(seen[fold][1])
    assert seen[fold + 1][1] == [*seen[fold][1], True]


def test_rules_in_the_opening_request_are_there_at_the_last_step_of_a_loop():
    task = "Fix the build.\nNever touch the vendor folder."
    sent = Player(1500).play([system(), user(task), *loop(40)])
    assert sent.messages[1]["content"].startswith(task)


def test_instructions_that_nearly_fill_the_budget_do_not_fold_every_turn():
    player = Player(4000)
    player.play([system(LOG * 430), *small_talk(40)])
    assert 3 <= player.folds <= 10


def test_a_short_opening_exchange_keeps_long_instructions_cached():
    opening = [system(LOG * 130), user("Hello there."), assistant("How can I help?")]
    sent = Player(3000).play([*opening, *small_talk(30)])
    assert sent.messages[:3] == opening
    assert sent.messages[3]["content"].startswith("<ctxfold-memory>")


def test_a_fact_in_the_kept_tail_survives_two_more_folds():
    player, talk = Player(1500), [system(), *small_talk(10), user("The gate code is 77120."), assistant("Fine. " * 150)]
    first = player.play([*talk, user("Go on.")])
    assert player.folds == 1
    assert "77120" in first.text
    assert "77120" not in first.layer()
    assert "77120" in player.play([*talk, user("Go on."), assistant(), *small_talk(25, seed=2)]).layer()
    assert player.folds >= 3


def test_an_edit_inside_the_folded_part_takes_the_old_wording_away():
    player, rest = Player(1500), [assistant(), *small_talk(25), user("What is my ticket?")]
    assert "ZX-4471" in player.play([system(), user("My ticket is ZX-4471."), *rest]).text
    edited = player.send([system(), user("My ticket is QP-9020."), *rest]).text
    assert "QP-9020" in edited
    assert "ZX-4471" not in edited


def test_a_summary_that_arrives_between_folds_changes_no_bytes_until_the_next():
    player, talk = Player(2000), [system(), *small_talk(40)]
    requests, summary = list(requests_of(talk)), (ModelSummary(0, 10, "Goal: comparing pastimes."),)
    before = player.play(requests[17])
    later = [player.send(asked, summaries=summary) for asked in requests[18:]]
    fold = [sent.plan.action for sent in later].index("folded")
    assert fold > 0
    assert later[fold - 1].body.startswith(before.body.removesuffix(b"]}"))
    assert "comparing pastimes" in later[fold].text


def test_an_exchange_too_large_to_keep_is_recalled_from_its_start():
    essay = "Harbours begin with a breakwater. " + "Then the quay is extended along the shore. " * 200
    assert (
        "breakwater"
        in Player(1200).play([system(), user("Write an essay."), assistant(essay), user("Shorten it.")]).text
    )


def test_a_history_that_opens_with_a_greeting_or_ends_in_a_prefill_stays_valid():
    sent = Player(1000).send([system(), assistant("Welcome!"), *small_talk(15), user("Go on."), assistant("Well,")])
    assert sent.messages[1]["role"] == "user"
    assert sent.messages[-1] == assistant("Well,")


def test_an_instruction_in_the_middle_of_the_history_outlives_the_fold():
    talk = [system(), *small_talk(2), system("Prices are in euros."), *small_talk(20, seed=1), user("Go on.")]
    assert Player(1200).play(talk).layer("rule") == "Prices are in euros."


def test_truncate_remembers_nothing_and_passthrough_folds_nothing():
    talk = [system(), user("My ticket is ZX-4471."), assistant(), *small_talk(20), user("What is my ticket?")]
    truncated = Player(1200, "truncate").play(talk).messages
    assert truncated[1:] == talk[1 - len(truncated) :]
    assert len(truncated) < 20
    assert Player(1200, "passthrough").play(talk).messages == talk


def test_the_latest_task_outlives_a_mere_continue():
    task = "Now add an export command.\n" + "\n".join(
        f"The {word} column comes from the orders table." for word in "abcdefghij"
    )
    talk = [
        system(),
        user("Fix the build."),
        *loop(2),
        assistant("Fixed."),
        user(task),
        *loop(8),
        assistant("Halfway."),
    ]
    assert task in Player(2500).play([*talk, user("continue"), *loop(20)]).layer("typed")
