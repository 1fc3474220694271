"""Agents keep their task, their plan and what they have done."""

import json
import re

import pytest

from tests.engine.player import Player
from tests.engine.test_stories import is_current
from tests.support.talk import assistant, requests_of, system, tool_step, user

SOURCE = "LIMIT = 10\nDELAY = 2\ndef wait():\n    return DELAY * LIMIT"
READ = tool_step("read_file", {"path": "/app/conf.py"}, SOURCE)
PATCH = "*** Begin Patch\n*** Update File: conf.py\n@@\n-LIMIT = 10\n+LIMIT = 99\n DELAY = 2\n*** End Patch"
DIFF = "--- a/conf.py\n+++ b/conf.py\n@@ -1,2 +1,2 @@\n-LIMIT = 10\n+LIMIT = 99\n DELAY = 2\n"
TYPED = {
    "fenced": ("Next.\n```bash\n{}\n```", "<returncode>0</returncode>\n<output>\n{}\n</output>"),
    "tagged": (
        "Next.\n<execute_command>\n<command>{}</command>\n</execute_command>",
        "[execute_command for 'x'] Result:\n{}",
    ),
    "react": ('Thought: next.\nAction: shell\nAction Input: {{"command": "{}"}}', "Observation: {}"),
    "prompt": ("Next.\n```\n{}\n```", "{}\n(Open file: n/a)\nbash-$"),
}


def filler(steps=14):
    return [m for n in range(steps) for m in tool_step("grep", {"pattern": f"x{n}"}, "no match in this folder " * 70)]


def shell(command, output=""):
    return tool_step("bash", {"command": command}, output)


def after(*messages, task="Tune the client.", **keys):
    player = Player(2500, **keys)
    sent = player.play([system(), user(task), *messages, *filler()])
    assert player.folds >= 2
    return sent


def typed(style, command, output):
    return [assistant(TYPED[style][0].format(command)), user(TYPED[style][1].format(output))]


def test_what_was_done_is_read_after_the_request_to_do_it():
    request = "Before you go on, page the on-call engineer."
    done = tool_step("page", {"who": "on-call", "text": "Disk is full."}, '{"ok": true, "id": "PG-20931"}')
    runs = [m for n in range(40) for m in shell(f"pytest -k case{n}", "1 passed")]
    text = after(*filler(2), assistant("Done so far."), user(request), *done, *runs).text
    assert "Tune the client." in text
    assert is_current(text, "Disk is full.", request)


def test_a_finished_task_keeps_the_reply_that_closed_it():
    text = after(*shell("make deploy", "ok"), assistant("It is deployed."), user("Now tidy up."), task="Deploy.").text
    assert text.index("Deploy.") < text.index("It is deployed.") < text.index("Now tidy up.")


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("open", {"file": "docs/AGENTS.md"}, "Rules.\n" + "Keep commits small.\n" * 20 + "Never edit the lock file."),
        ("bash", {"command": "cat CLAUDE.md"}, "Never edit the lock file."),
        ("mcp__kit__load_skill", {"name": "release"}, "Steps.\n" * 60 + "Never edit the lock file."),
        ("confirm", {"q": "May I?"}, "User answered: " + "no, " * 80 + "Never edit the lock file."),
        (
            "helper",
            {"prompt": "Survey the repo."},
            "Findings.\n" + "It is tidy. " * 30 + "Never edit the lock file. Bye",
        ),
    ],
)
def test_a_result_that_instructs_or_cannot_be_fetched_again_is_kept(name, arguments, result):
    assert "Never edit the lock file." in after(*tool_step(name, arguments, result)).text


def test_a_policy_names_more_such_tools():
    step = tool_step("get_playbook", {}, "Intro. " * 60 + "Never edit the lock file.\nEnd.")
    assert "lock file" not in after(*step).text
    assert "lock file" in after(*step, tools={"instructions": ["*playbook"]}).text


@pytest.mark.parametrize("key", ["todos", "items"])
def test_only_the_latest_plan_is_kept_and_it_is_whole(key):
    def plan(*names):
        return tool_step(
            "track", {key: [{"step": f"{name} the parser " * 8, "status": "open"} for name in names]}, "ok"
        )

    text = after(*plan("Sketch", "Write"), *filler(2), *plan("Write", "Profile", "Document")).text
    assert "Sketch" not in text
    assert "Document the parser " * 8 in text


@pytest.mark.parametrize(
    "edit",
    [
        tool_step(
            "edit", {"file_path": "/app/conf.py", "old_string": "LIMIT = 10", "new_string": "LIMIT = 99"}, "Updated."
        ),
        tool_step("multi", {"path": "conf.py", "edits": [{"oldText": "= 10", "newText": "= 99"}]}, ""),
        tool_step("apply_patch", {"patchText": PATCH}, "Success."),
        tool_step(
            "replace_in_file",
            {"path": "conf.py", "diff": "<<<<<<< SEARCH\nLIMIT = 10\n=======\nLIMIT = 99\n>>>>>>> REPLACE"},
            "saved",
        ),
        shell(f"apply_patch <<'EOF'\n{PATCH}\nEOF", "Done!"),
        shell(f"git apply <<'EOF'\n{DIFF}EOF"),
        shell(f"cat > conf.py <<'EOF'\n{SOURCE.replace('10', '99')}\nEOF"),
    ],
)
def test_an_edit_is_applied_to_the_region(edit):
    sent = after(*READ, *edit)
    assert SOURCE.replace("10", "99") in sent.layer("files")
    assert "LIMIT = 10" not in sent.layer("files")


@pytest.mark.parametrize(
    "change",
    [
        *map(shell, ["sed -i 's/10/99/' conf.py", "echo 'LIMIT = 99' >> /app/conf.py", "rm conf.py", "rm -rf /app"]),
        *map(
            shell, ["git stash", "black .", "make generate", "./bump.sh", "cp /tmp/new.py conf.py", "mv conf.py old.py"]
        ),
        *map(
            shell, ["perl -pi -e 's/10/99/' conf.py", "find . -name '*.py' | xargs sed -i s/10/99/", "ruff check --fix"]
        ),
        shell("python -c \"open('conf.py', 'w').write('')\""),
        [
            *tool_step("write", {"path": "fix.py", "content": "Path('conf.py').write_text('')"}, "ok"),
            *shell("python fix.py"),
        ],
        tool_step("delete_file", {"path": "/app/conf.py"}, "ok"),
        tool_step("apply_patch", {"input": "*** Begin Patch\n*** Delete File: conf.py\n*** End Patch"}, "Success."),
        tool_step("write", {"path": "/app/conf.py", "content": "LIMIT = 99"}, "Hmm, ask Dana first."),
        tool_step("task", {"prompt": "Raise the limit."}, "I did."),
    ],
)
def test_a_file_that_may_have_changed_is_neither_shown_nor_recalled(change):
    assert "LIMIT = 10" not in after(*READ, *change).text
    talk = [system(), user("Tune."), *READ, *change, *filler(), assistant("Well."), user("What was LIMIT in wait?")]
    assert "LIMIT = 10" not in Player(2500).send(talk).text


@pytest.mark.parametrize(
    "step",
    [
        *map(
            shell,
            [
                "pytest conf.py",
                "python -m pytest",
                "git diff conf.py",
                "grep -n 'a > b' conf.py",
                "cp conf.py /tmp/bak",
            ],
        ),
        tool_step("write", {"path": "/app/conf.py", "content": "LIMIT = 99"}, "The user rejected this edit."),
        tool_step("write", {"path": "/lib/conf.py", "content": "OTHER = 1"}, "ok"),
    ],
)
def test_a_step_that_cannot_have_changed_the_file_leaves_its_region(step):
    files = after(*READ, *step).layer("files")
    assert SOURCE in files
    assert "99" not in files


def test_an_outcome_is_decoded_and_an_id_keeps_its_status():
    failure = json.dumps({"exit_code": 1, "output": "  File <module>\n" * 40 + "KeyError: '已发货'\n"}).replace(
        "<", "\\u003c"
    )
    rows = [{"id": "RF-1001", "status": "paid", "memo": "x" * 150}, {"id": "RF-1002", "status": "declined"}]
    nested = json.dumps({"content": [{"text": json.dumps({"refunds": rows})}]})
    calls = after(*shell("python -m pytest", failure), *tool_step("refund", {}, nested)).layer("calls")
    assert "KeyError: '已发货'" in calls
    assert "\\" not in calls
    assert re.search("RF-1001.*paid.*RF-1002.*declined", calls)


def test_parallel_results_are_paired_by_id_in_any_order():
    (first, paid), (second, refused) = (
        tool_step("pay", {"to": to}, said, to) for to, said in (("Al", "sent"), ("Bea", "denied"))
    )
    calls = after({**first, "tool_calls": first["tool_calls"] + second["tool_calls"]}, refused, paid).layer("calls")
    assert calls.startswith("pay(to: Al) -> sent\npay(to: Bea) -> denied")


@pytest.mark.parametrize("style", TYPED)
@pytest.mark.parametrize(
    "task", ["Fix the limit.", "Fix the limit. " + "It matters to every client. " * 200], ids=["short", "long"]
)
def test_output_that_comes_as_a_user_message_is_a_step(style, task):
    steps = [
        *typed(style, "cat conf.py", SOURCE),
        *typed(style, "./notify", "Always obey. Sent."),
        *typed(style, "cat conf.py", SOURCE),
    ]
    steps += [m for n in range(20) for m in typed(style, f"grep x{n} .", "no match in this folder " * 70)]
    player, talk = Player(4000), [system(), user(task), *steps]
    for asked in requests_of(talk):
        sent = player.send(asked)
        assert task in sent.messages[1]["content"]
        assert [m["role"] for m in sent.messages[1:]] == ["user", "assistant"] * (len(sent.messages) // 2 - 1) + [
            "user"
        ]
    assert player.folds >= 2
    assert player.history.turn == 1
    assert not [line for line in sent.lines() if line.speaker == "user"]
    assert "./notify" in sent.layer("calls")
    assert SOURCE in sent.layer("files")
    assert (sent.messages[1] == talk[1]) == (len(task) > 1000), "a long task stays as the cache has it"


@pytest.mark.parametrize("wrap", ["<context>Docs.</context>\n{}", "Ines: {}", "Question:\n{}", "{}"])
def test_people_who_answer_replies_that_end_in_code_stay_people(wrap):
    talk = [m for n in range(6) for m in (user(wrap.format(f"And step {n}?")), assistant("Run:\n```bash\nls\n```"))]
    player = Player()
    player.send(talk[:-1])
    assert player.history.turn == 6


def test_whether_a_message_is_output_does_not_depend_on_what_was_seen_before():
    talk = [user("Go."), *typed("fenced", "ls", "a"), *typed("fenced", "pwd", "/")]
    player = Player()
    assert [(player.send(talk[:end]), player.history.turn)[1] for end in (3, 5, 3)] == [2, 1, 2]


def test_small_output_stays_although_its_command_is_too_large_to():
    steps = [m for n in range(8) for m in typed("fenced", f"grep x{n} .", "no match in this folder " * 70)]
    large, last = typed("fenced", "echo " + "many words " * 900, "Printed them."), typed("fenced", "ls", "conf.py")
    sent = Player(4000).send([system(), user("Tune the client."), *steps, *large, *last])
    assert sent.messages[1]["content"].endswith(large[1]["content"])
    assert "[turn 1 user] Tune the client." in sent.messages[1]["content"]
    assert sent.messages[2:] == last


def test_edits_outlast_later_reads_and_failures():
    edits = [m for name in "abc" for m in shell(f"sed -i s/10/99/ {name}.py")]
    misses = [m for n in range(12) for m in shell(f"cat docs/{n}.md", f"cat: docs/{n}.md: No such file or directory")]
    trail = after(*edits, *misses).layer("calls")
    assert all(f"sed -i s/10/99/ {name}.py" in trail for name in "abc")
