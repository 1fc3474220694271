"""Seeded conversations with the shape of real ones: a long-tailed vocabulary, topics, and a user who states facts."""

import base64
import json
import random
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, islice
from typing import Any

import tiktoken

from ctxfold.policies.text.tokens import BUNDLED_ENCODING, counter
from tests.support.talk import assistant, system, tool_step, user

Message = dict[str, Any]

_OPENINGS = {
    "en": [
        "I bought a {} for ${n} last week.", "My {} is {} and I am planning a {}.", "That helps, thanks.",
        "I'm looking for advice on {} and {}.", "I prefer {} to {}.", "We moved the {} to the {} on Friday.",
    ],
    "zh": ["我上周花{n}元买了{}。", "我的{}是{}，打算去{}。", "好的，谢谢。", "我想了解{}和{}。"],
}  # fmt: skip
_QUESTIONS = {
    "en": ["How does the {} affect {} and {}?"] * 19 + ["What did I say about the {}?"],
    "zh": ["{}对{}和{}有什么影响？"] * 19 + ["我之前说的{}是什么？"],
}


@cache
def _vocabulary(language: str) -> tuple[list[str], list[float]]:
    """Words, commonest first, with cumulative Zipf weights."""
    encoding = tiktoken.get_encoding(BUNDLED_ENCODING)
    tokens = [encoding.decode([rank]) for rank in range(100_000)]
    if language == "zh":
        characters, rng = [token for token in tokens if len(token) == 1 and "一" <= token <= "鿿"], random.Random(0)
        words = ["".join(rng.sample(characters, 2)) for _ in range(8000)]
    else:
        words = [t[1:] for t in tokens if t[:1] == " " and t[1:].isascii() and t[1:].isalpha() and t.islower()]
    return words, list(accumulate(1 / rank for rank in range(2, len(words) + 2)))


def exchanges(seed: int, language: str = "en") -> Iterator[list[Message]]:
    """About 430 tokens each. The topic changes every six."""
    rng, (words, weights) = random.Random(seed), _vocabulary(language)
    gap, stop = (" ", ". ") if language == "en" else ("", "。")
    while True:
        topic = rng.sample(words[500:], 12)
        for _ in range(6):
            forms = [*rng.sample(_OPENINGS[language], 2), rng.choice(_QUESTIONS[language])]
            said = gap.join(form.format(*rng.sample(topic, 3), n=rng.randrange(900)) for form in forms)
            reply = ""
            for _ in range(rng.randint(12, 30) // (1 if gap else 2)):
                sentence = rng.choices(words, cum_weights=weights, k=14) + rng.sample(topic, 3)
                reply += gap.join(rng.sample(sentence, len(sentence))).capitalize() + stop
            yield [user(said), assistant(reply)]


def chat(seed: int, tokens: int, turns: int, language: str = "en", **fields: object) -> list[bytes]:
    """The bodies of `turns` requests in a row, the first with about `tokens` of history."""
    source, messages, size = exchanges(seed, language), [system()], 0
    while size < tokens:
        messages += next(source)
        size += sum(counter(BUNDLED_ENCODING)(message["content"]) for message in messages[-2:])
    start = len(messages) + 1
    messages += [message for _ in range(turns) for message in next(source)]
    return bodies(messages, range(start, start + 2 * turns, 2), **fields)


def brief_chat(seed: int, turn: int, turns: int) -> list[bytes]:
    """The bodies from `turn` on of a chat with exchanges of about 100 tokens."""
    messages = [system()]
    for asked, reply in islice(exchanges(seed), turn + turns):
        messages += [asked, assistant(reply["content"][:300])]
    return bodies(messages, range(2 * turn, 2 * (turn + turns), 2))


def in_format(body: bytes, name: str) -> bytes:
    """A body of `chat` as a request to /v1/responses or /v1/messages."""
    opening, *talk = json.loads(body)["messages"]
    fields = {
        "responses": {"instructions": opening["content"], "input": talk},
        "messages": {"max_tokens": 1024, "system": opening["content"], "messages": talk},
    }
    return json.dumps({"model": "gpt-4o", **fields[name]}, ensure_ascii=False).encode()


def tool_loop(seed: int, steps: int, turns: int) -> list[bytes]:
    """An agent that reads files of about 800 tokens, from step `steps` on."""
    source, messages = exchanges(seed), [system(), user("Fix the failing build, and never touch vendor/.")]
    for step in range(steps + turns):
        rows = (next(source)[1]["content"] + next(source)[1]["content"]).split(". ")
        listing = "\n".join(f"{number:6}\t{row}" for number, row in enumerate(rows, 1))
        messages += tool_step("view", {"path": f"/app/module{step % 23}.py"}, listing, f"call_{step}")
    return bodies(messages, range(4 + 2 * steps, 4 + 2 * (steps + turns), 2))


def with_image(seed: int, turns: int) -> list[bytes]:
    """A chat that opens with a 4 MiB image."""
    url = "data:image/png;base64," + base64.b64encode(random.Random(seed).randbytes(3 << 20)).decode()
    picture, source = user([{"type": "image_url", "image_url": {"url": url}}]), exchanges(seed)
    messages = [system(), picture, assistant(), *(message for _ in range(turns) for message in next(source))]
    return bodies(messages, range(4, 4 + 2 * turns, 2))


def bodies(messages: list[Message], ends: range, **fields: object) -> list[bytes]:
    encoded = [json.dumps(message, ensure_ascii=False).encode() for message in messages]
    head = json.dumps({"model": "gpt-4o", **fields, "messages": []})[:-2].encode()
    return [head + b",".join(encoded[:end]) + b"]}" for end in ends]
