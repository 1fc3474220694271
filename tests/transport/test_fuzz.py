"""Seeded fuzzing of the wire format. CTXFOLD_FUZZ_ROUNDS makes a longer run."""

import json
import os
import random
from itertools import pairwise

import pytest

from ctxfold.policies.conversation.message import Rewrite
from ctxfold.policies.formats.chat.message import read_message
from ctxfold.policies.formats.refusals import overflow_in
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.formats.sse import EventReader
from ctxfold.policies.text.json import BadRequest, dump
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
    *("call_id", "output", "tool_use_id", "tool_name", "signature", "source", "stdout", "async", "approval_request_id"),
    *(
        "system",
        "instructions",
        "thread",
        "item",
        "response",
        "content_block",
        "output_index",
        "partial_json",
        "citation",
    ),
]
ATOMS = [
    *(None, True, 0, 1, -1, 2**31, 10**30, 1.5, "", "user", "assistant", "tool", "system", "text", "thinking"),
    *("你好🙂", "\ud83d", "\\ud83d", "\0", "\u2028\r\n", '"],{', "<think>", "</think>", "[DONE]", "<|endoftext|>"),
]
ITEM_TYPES = [
    *("reasoning", "function_call", "function_call_output", "shell_call_output", "compaction", "mcp_list_tools"),
    *("mcp_approval_request", "mcp_approval_response", "additional_tools", "web_search_call", "unheard_of"),
]
BLOCK_TYPES = ["tool_use", "tool_result", "thinking", "compaction", "server_tool_use", "tool_addition", "document"]
EVENT_TYPES = [
    *("response.created", "response.output_text.delta", "response.output_item.done", "response.completed", "error"),
    *("message_start", "content_block_start", "content_block_delta", "message_delta", "message_stop"),
]
each_format = pytest.mark.parametrize("format", FORMATS)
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


def any_entry(rng, format):
    message = any_message(rng)
    if format == "chat" or rng.random() < 0.3:
        return message
    if format == "responses":
        return any_object(rng, call_id=rng.choice("ab"), output=message.get("content")) | {
            "type": rng.choice(ITEM_TYPES)
        }
    ids = dict.fromkeys(("id", "tool_use_id"), rng.choice("ab"))
    blocks = [
        any_object(rng, type=rng.choice(BLOCK_TYPES), content=any_value(rng), **ids) for _ in range(rng.randrange(4))
    ]
    return message | {"content": [*blocks, *[{"type": "text", "text": "Go on."}] * rng.randrange(2)]}


def any_event(rng, format):
    entry, index = any_entry(rng, format), rng.choice([0, 1, *ATOMS[:8]])
    if format == "chat":
        return any_object(rng, choices=[any_object(rng, index=index, delta=entry)], usage=any_object(rng))
    whole = any_object(rng, output=[entry], usage=any_object(rng, input_tokens=rng.choice(ATOMS)))
    fields = dict.fromkeys(("item", "content_block"), entry) | dict.fromkeys(("response", "message"), whole)
    delta = rng.choice([rng.choice(ATOMS), any_object(rng, text=rng.choice(ATOMS))])
    return any_object(rng, type=rng.choice(EVENT_TYPES), index=index, output_index=index, delta=delta, **fields)


def any_body(rng, format):
    def space():
        return rng.choice(["", "", " ", "\r\n\t"])

    messages = (space() + json.dumps(any_entry(rng, format)) + space() for _ in range(rng.randrange(1, 12)))
    fields = [f'"{FORMATS[format].messages_key}"{space()}:[{",".join(messages)}]']
    fields += [f'"{key}":{json.dumps(value)}' for key, value in any_object(rng, model="m").items() if key != "input"]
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


def assembled(chunks, format="chat"):
    assembler = FORMATS[format].stream_assembler()
    for chunk in chunks:
        assembler.feed(chunk)
    return assembler.close(), assembler.completion()


@each_format
def test_a_request_is_refused_or_splits_into_parts_that_rebuild_it(format):
    rng, accepted, wire = random.Random(1), 0, FORMATS[format]
    for _ in range(ROUNDS):
        is_damaged = rng.random() < 0.5
        body = damaged(rng, any_body(rng, format)) if is_damaged else any_body(rng, format)
        try:
            request = wire.read_request(body)
            request.fixed_tokens(ENCODING)
            messages = [wire.read_message(bytes(raw), counter(ENCODING)) for raw in request.conversation]
        except BadRequest:
            assert is_damaged, body
            continue
        accepted += 1
        raws = [*request.system, *(message.raw for message in messages)]
        assert request.is_respelled or request.envelope.around(raws) == body
        assert request.is_respelled or json.loads(request.outgoing_envelope().around(raws)) == json.loads(body)
        for message in messages:
            rewritten = wire.rewrite_message(
                message.raw, Rewrite("MEMORY", True, 5, "!", True, True, b'{"cache_control":1}')
            )
            assert b"MEMORY" in dump(wire.entries(rewritten)) or not (message.opens_turn or message.is_result)
            ids = (result.call_id for result in message.results)
            assert "".join([message.role, message.readable, *ids, *map("".join, message.calls)]).encode()
    assert ROUNDS / 2 < accepted < ROUNDS


@pytest.mark.both_databases
@pytest.mark.soak
@each_format
async def test_the_server_answers_odd_requests_and_logs_what_it_sent(start, upstream, format):
    rng, proxy = random.Random(2), await start(budget=200)
    last_events = b'data: {"type":"message_stop"}\n\ndata: {"type":"response.completed","response":{}}\n\n'
    upstream.model = upstream.handler = streaming(event({"content": "OK."}) + last_events + END)
    for number in range(ROUNDS // 10):
        body, headers = any_body(rng, format), {"x-ctxfold-session": f"s{number // 3}", "x-ctxfold-user": "u"}
        response = await proxy.http.post(f"/v1{FORMATS[format].path}", data=body, headers=headers if number % 2 else {})
        assert response.status == 200, (body, await response.read())
        await response.read()
        record = await proxy.record(response.headers["x-ctxfold-request-id"])
        assert (record.received, record.sent) == (body, upstream.last.body)
        assert record.row["action"] not in ("carried", "unplanned"), (body, record.manifest.reason)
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


@each_format
def test_any_stream_assembles_the_same_however_it_is_cut(format):
    rng, wire = random.Random(4), FORMATS[format]
    for _ in range(ROUNDS // 2):
        stream = damaged(rng, "".join(f"data: {json.dumps(any_event(rng, format))}\n\n" for _ in range(4)).encode())
        _, completion = whole = assembled([stream], format)
        assert assembled(in_pieces(rng, stream), format) == whole
        assert all(wire.read_message(raw, len).tokens for raw in wire.reply_messages(completion))
        assert all(count is None or 0 <= count < 2**31 for count in wire.usage(completion))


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
