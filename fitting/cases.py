"""Conversations with labelled probes, and the texts that were written to widen them."""

import lzma
import random
import re
from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.text.json import dump
from ctxfold.policies.text.terms import CJK, terms

_TEXTS = Path(__file__).with_name("texts")
_NAMES = ("Maria", "Kofi", "Yuki", "Anders", "Priya", "Diego Alves", "Hana", "Olu")
_FIRST_PERSON = {"i": "{name}", "me": "{name}", "my": "{name}'s", "i'm": "{name} is", "i've": "{name} has"}


class Probe(Struct):
    at: int  # how many of the messages come before it
    needs: list[str]
    ask: str | None = None  # a question added there; None for the recorded turn


class Case(Struct):
    id: str
    messages: list[dict[str, Any]]
    probes: list[Probe]
    suite: str = ""

    def history(self) -> History:
        """Probes count the system prompt, so it stays."""
        return History.empty("", CHAT, preset("default").budget.encoding).reading(0, list(map(dump, self.messages)))


def read_cases(folder: Path, suite: str) -> list[Case]:
    """All but every third, which is held out."""
    with lzma.open(folder / f"{suite}.jsonl.xz") as lines:
        cases = [msgspec.json.decode(line, type=Case) for at, line in enumerate(lines) if at % 3 != 2]
    return [replace(case, suite=suite) for case in cases]


@cache
def written(name: str, half: int | None = None) -> list[str]:
    """The lines of a file of texts. Fitting on one half and scoring the other shows how new wordings will score."""
    lines = (_TEXTS / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("# ") and half in (None, half_of(line))]


def half_of(text: str) -> int:
    return crc32(text.encode()) % 2


def in_script_of(text: str, lines: list[str]) -> list[str]:
    return [line for line in lines if bool(CJK.search(line)) == bool(CJK.search(text))]


def filled(template: str, source: str, name: str, rng: random.Random) -> str:
    """With words of `source` for {x} and {y}."""
    if runs := CJK.findall(source):
        run = max(runs, key=len)
        words = [run[at : at + rng.randint(2, 5)] for at in range(max(1, len(run) - 2))]
    else:
        content = [word for word in re.findall(r"[A-Za-z]{3,}", source) if terms(word)] or ["that"]
        words = [" ".join(content[at : at + rng.choice([1, 1, 2, 3])]) for at in range(len(content))]
    return template.format(x=rng.choice(words), y=rng.choice(words), name=name)


def framed(message: str, rng: random.Random) -> str:
    """As people and their clients really send it."""
    if rng.random() < 0.6:
        asides = [line for line in in_script_of(message, written("stands_alone")) if "{" not in line]
        frame = re.sub(r"\{s\}", lambda _: rng.choice(asides), rng.choice(written("frames")))
        message = frame.replace("\\n", "\n").replace("{m}", message.rstrip("?？") if rng.random() < 0.3 else message)
    return re.sub(r"[^\w\s]", "", message.lower()) if rng.random() < 0.2 else message


def between_two_people(case: Case, rng: random.Random) -> Case:
    """The user's messages alone, shared out between two named people, with questions about them in the third person."""
    names, said = rng.sample(_NAMES, 2), [m["content"] for m in case.messages if m["role"] == "user"]
    messages = [
        {"role": ("user", "assistant")[at % 2], "content": f"{names[at % 2]}: {text}"} for at, text in enumerate(said)
    ]
    probes = []
    for probe in case.probes:
        holder = next((at for at, text in enumerate(said) if probe.needs[0] in text), None)
        if probe.ask and holder is not None:
            probes.append(Probe(len(messages), probe.needs, in_third_person(probe.ask, names[holder % 2])))
    return Case(case.id, messages, probes, "two people")


def in_third_person(question: str, name: str) -> str:
    return re.sub(r"[\w']+", lambda word: _FIRST_PERSON.get(word[0].lower(), word[0]).replace("{name}", name), question)


def with_asides(case: Case, half: int, rng: random.Random) -> tuple[Case, list[str]]:
    """A stretch of `case` in which lasting things are said, alone or in passing. Gives those too."""
    start = rng.choice([at for at, m in enumerate(case.messages[:-60] or case.messages) if m["role"] == "user"])
    messages, planted = [dict(m) for m in case.messages[start : start + rng.choice([60, 120, 240])]], []
    if rng.random() < 0.5:  # as in a chat of brief questions
        topics = [m["content"] for m in messages if m["role"] == "user"]
        questions = [line for line in in_script_of(topics[0], written("stands_alone")) if "{" in line]
        for message in messages:
            if message["role"] == "user":
                message["content"] = filled(rng.choice(questions), rng.choice(topics[:10]), "", rng)
    for at in rng.sample([at for at, m in enumerate(messages[:-1]) if m["role"] == "user"], 4):
        is_promise = rng.random() < 0.2
        planted.append(text := rng.choice(written("promises" if is_promise else "lasting", half)))
        message = messages[at + is_promise]
        if rng.random() < 0.6:
            message["content"] = text
            if not is_promise and rng.random() < 0.6:
                messages[at + 1]["content"] = rng.choice(written("replies"))
        else:
            message["content"] = " ".join([text, message["content"]][:: rng.choice([1, -1])])
    return Case(case.id, messages, [], case.suite), planted
