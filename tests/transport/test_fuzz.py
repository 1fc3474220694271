"""Seeded fuzzing of the wire format. CTXFOLD_FUZZ_ROUNDS makes a longer run."""

import json
import os
import random
from itertools import pairwise

import pytest

from ctxfold.policies.conversation.message import Rewrite
from ctxfold.policies.formats.chat.message import read_message
from ctxfold.policies.formats.chat.reply import StreamAssembler, usage_at_end, usage_of
from ctxfold.policies.formats.overflow import overflow_in
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.formats.sse import EventReader
from ctxfold.policies.text.json import BadRequest, dump, parse
from ctxfold.policies.text.tokens import counter
from tests.support.talk import assistant, tool_step, user
from tests.support.upstream import event
from tests.transport.support import CHAT, END, logged, long_talk, streaming

ROUNDS = int(os.environ.get("CTXFOLD_FUZZ_ROUNDS", 1500))
ENCODING = "cl100k_base_offline"
KEYS = [
    *("role", "content", "text", "type", "tool_calls", "function", "function_call"),
    *("custom", "name", "arguments", "input", "id", "tool_call_id", "index"),
    *("delta", "choices", "message", "finish_reason", "usage", "prompt_tokens", "error"),
    *("image_url", "detail", "reasoning_content", "reasoning_details", "thinking_blocks", "format", "cache_control"),
    *("model", "max_tokens", "tools", "stream", "metadata", "user", "n"),
]
ATOMS = [
    *(None, True, 0, 1, -1, 2**31, 10**30, 1.5, "", "user", "assistant", "tool", "system", "text", "thinking"),
    *("你好🙂", "\ud83d", "\\ud83d", "\0", "\u2028\r\n", '"],{', "<think>", "</think>", "[DONE]", "<|endoftext|>"),
]
SPLICES = [
    b"",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b'"',
    b"\\",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\\ud800",
    b"\r",
    b"\n\n",
    b"data:",
]


def any_value(rng, depth=3):
    match rng.randrange(4) if depth else 0:
        case 2:
            return [any_value(rng, depth - 1) for _ in range(rng.randrange(3))]
        case 3:
            return any_object(rng, depth - 1)
    return rng.choice(ATOMS)


def any_object(rng, depth=3, **likely):
    return {key: value for key, value in likely.items() if rng.random() < 0.9} | {
        key: any_value(rng, depth) for key in rng.sample(KEYS, rng.randrange(3))
    }


def any_message(rng):
    call = any_object(rng, id=rng.choice(ATOMS), function=any_object(rng, name="f", arguments=any_value(rng)))
    part = any_object(rng, type="text", text=rng.choice(ATOMS))
    content = rng.choice([any_value(rng), [part], "Order 4471 is late, always copy me. " * rng.randrange(12)])
    extra = rng.choice([{}, {}, {"tool_calls": [call]}, {"tool_call_id": rng.choice(ATOMS)}])
    role = rng.choice(["user", "user", "assistant", "assistant", "tool", "system", "\ud83d"])
    return any_object(rng, content=content, **extra) | {"role": role}


def any_body(rng):
    def space():
        return rng.choice(["", "", " ", "\r\n\t"])

    messages = (space() + json.dumps(any_message(rng)) + space() for _ in range(rng.randrange(1, 12)))
    fields = [f'"messages"{space()}:[{",".join(messages)}]']
    fields += [f'"{key}":{json.dumps(value)}' for key, value in any_object(rng, model="m").items()]
    rng.shuffle(fields)
    return f"{space()}{{{','.join(fields)}}}{space()}".encode()


def damaged(rng, data):
    at = rng.randrange(len(data) + 1)
    return data[:at] + rng.choice(SPLICES) + data[at + rng.randrange(3) :]


def in_pieces(rng, data):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice([0, 2, len(data)])))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


def events_of(chunks):
    reader = EventReader()
    return [data for chunk in chunks for data in reader.feed(chunk)] + reader.close()


def assembled(chunks):
    assembler = StreamAssembler()
    for chunk in chunks:
        assembler.feed(chunk)
    return assembler.close(), assembler.completion()


def test_a_request_is_refused_or_splits_into_parts_that_rebuild_it():
    rng, accepted = random.Random(1), 0
    for _ in range(ROUNDS):
        is_damaged = rng.random() < 0.5
        body = damaged(rng, any_body(rng)) if is_damaged else any_body(rng)
        try:
            request = FORMATS["chat"].read_request(body)
            request.fixed_tokens(ENCODING)
            messages = [read_message(bytes(raw), counter(ENCODING)) for raw in request.conversation]
        except BadRequest:
            assert is_damaged, body
            continue
        accepted += 1
        raws = [*request.system, *(message.raw for message in messages)]
        assert request.envelope.around(raws) == body
        assert json.loads(request.outgoing_envelope().around(raws)) == json.loads(body)
        for message in messages:
            assert (
                "MEMORY"
                in dump(
                    parse(FORMATS["chat"].rewrite_message(message.raw, Rewrite("MEMORY", True, 5)))["content"]
                ).decode()
            )
            "".join(
                [
                    message.role,
                    message.text,
                    *(result.call_id for result in message.results),
                    *map("".join, message.calls),
                ]
            ).encode()
    assert ROUNDS / 2 < accepted < ROUNDS


@pytest.mark.both_databases
@pytest.mark.soak
async def test_the_server_answers_odd_requests_and_logs_what_it_sent(start, upstream):
    rng, proxy = random.Random(2), await start(budget=200)
    upstream.handler = streaming(event({"content": "OK."}) + END)
    for number in range(ROUNDS // 10):
        body, headers = any_body(rng), {"x-ctxfold-session": f"s{number // 3}", "x-ctxfold-user": "u"}
        response = await proxy.http.post(CHAT, data=body, headers=headers if number % 2 else {})
        assert response.status == 200, (body, await response.read())
        await response.read()
        record = await proxy.record(response.headers["x-ctxfold-request-id"])
        assert (record.received, record.sent) == (body, upstream.last.body)
        assert record.row["action"] != "failed", (body, record.manifest.reason)
    assert {row["status"] for row in await logged(proxy)} == {200}


def test_events_read_the_same_however_they_are_framed_and_cut():
    rng, lines = random.Random(3), ["", " x", "data: y", "你好🙂", "\u2028\x0b\x85", ":", "[DONE]"]
    for _ in range(ROUNDS):
        newline, stream = rng.choice(["\n", "\r\n", "\r"]), rng.choice(["", "\ufeff"])
        events = [rng.choices(lines, k=rng.randrange(1, 4)) for _ in range(rng.randrange(5))]
        for data in events:
            fields = [f"data:{' ' if line.startswith(' ') else rng.choice(['', ' '])}{line}" for line in data]
            fields.insert(rng.randrange(len(fields) + 1), rng.choice([": ping", "event: message", "id: 1"]))
            stream += newline.join(fields) + newline * rng.randrange(2, 4)
        assert events_of(in_pieces(rng, stream.encode())) == ["\n".join(data).encode() for data in events]


def test_any_stream_assembles_the_same_however_it_is_cut():
    rng = random.Random(4)
    for _ in range(ROUNDS):
        choices = [any_object(rng, index=rng.choice([0, 1, *ATOMS[:8]]), delta=any_message(rng)) for _ in range(4)]
        chunks = (json.dumps(any_object(rng, choices=[choice], usage=any_object(rng))) for choice in choices)
        stream = damaged(rng, "".join(f"data: {chunk}\n\n" for chunk in chunks).encode())
        _, completion = whole = assembled([stream])
        assert assembled(in_pieces(rng, stream)) == whole
        assert all(parse(raw)["role"] == "assistant" for raw in FORMATS["chat"].reply_messages(completion))
        assert all(count is None or 0 <= count < 2**31 for count in (*usage_of(completion), *usage_at_end(stream)))


def test_a_byte_order_mark_counts_only_at_the_start():
    lines = ["\ufeffdata: a\n\n".encode(), "\ufeffdata: b\n\n".encode()]
    assert events_of(lines) == events_of([b"".join(lines)]) == [b"a"]


async def test_half_an_emoji_in_a_folded_calls_arguments_does_no_harm(start, upstream):
    proxy, step = await start(budget=1000), tool_step("post", {"text": "A-4471 🙂\\ud83d \ud83d"}, "done")
    response = await proxy.http.post(CHAT, json={"messages": [user("Post it."), *step, assistant(), *long_talk()]})
    assert response.status == 200
    assert "post(text: A-4471 🙂\\ud83d ?)" in upstream.last.text


def test_nesting_near_the_interpreters_own_limit_is_refused_like_any_other():
    for depth in range(800, 1100):
        with pytest.raises(BadRequest, match="128 levels"):
            request = FORMATS["chat"].read_request(
                b'{"messages":[{"role":"user","x":%s}]}' % (b"[" * depth + b"]" * depth)
            )
            read_message(bytes(request.conversation[0]), len)


def test_calls_without_an_index_are_told_apart_by_their_ids():
    deltas = [{"id": "a", "function": {"arguments": "{"}}, {"function": {"arguments": "}"}}, {"id": "b"}]
    _, completion = assembled([*(event({"tool_calls": [delta]}) for delta in deltas), END])
    assert completion["choices"][0]["message"]["tool_calls"] == [
        {"id": "a", "function": {"arguments": "{}"}},
        {"id": "b"},
    ]


def test_an_absurd_number_in_an_overflow_error_is_no_window():
    assert overflow_in(400, b"maximum context length is " + b"9" * 7000, b"") == (None, None)


def test_repetitive_input_takes_no_quadratic_time():
    """Each of these would run for many minutes if it did."""
    for unit in ("<think>", "<", "</think>", "[turn 1", "[turn 1 ", "\n[turn 1 user"):
        assert read_message(dump({"role": "assistant", "content": unit * 500_000}), len).tokens > 500_000
    uneven = b'{"messages":[%s{}]}' % (b'{"role":"user"},{"role":"user"} ,' * 90_000)
    assert len(FORMATS["chat"].read_request(uneven).conversation) == 180_001
    assert events_of([b"data: ", *[b"x" * 50] * 400_000]) == [b"x" * 20_000_000]
    calls = event({"tool_calls": [{"id": "a"}] * 200_000})
    assert len(assembled([calls])[1]["choices"][0]["message"]["tool_calls"]) == 200_000
