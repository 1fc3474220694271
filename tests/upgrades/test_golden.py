"""Prompts as the model reads them. After raising ENGINE_VERSION, run this module to write them anew."""

import hashlib
import json
from pathlib import Path

import pytest

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.state.extras import Business
from tests.engine.player import Player
from tests.support.talk import assistant, small_talk, system, user
from tests.support.upstream import text_of
from tests.upgrades.write_log import AGENT, BILLING

FOLDER = Path(__file__).with_name("golden")
CHINESE = [
    user("我的订单号是A88213，发票抬头是上海远帆贸易。"),
    assistant("好的。"),
    user("以后都用中文回答。"),
    assistant("好。"),
]
CONVERSATIONS = {
    "chat": [*BILLING, user("We adopted a beagle."), assistant(), *small_talk(12), user("Which dog did we adopt?")],
    "chinese": [system(), *CHINESE, *small_talk(12, "zh"), user("发票抬头是什么来着？")],
    "agent": AGENT,
}


def prompt(name):
    sent = Player(900).play(CONVERSATIONS[name], business=Business('{"stage":"packing"}', 0))
    messages = (f"--- {message['role']}\n{text_of(message)}\n" for message in sent.messages)
    return f"Engine {ENGINE_VERSION}, SHA-256 {hashlib.sha256(sent.body).hexdigest()}\n" + "".join(messages)


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_the_bytes_change_only_with_the_engine_version(name):
    assert prompt(name) == (FOLDER / f"{name}.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("message", "digest"),
    [
        ({"role": "user", "content": "Hello, 世界"}, "56ef603396c91f4e7141928343e75096"),
        (
            {
                "role": "user",
                "name": "Ines",
                "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}],
            },
            "403618e4a01ec3bc10a9225471fa2760",
        ),
        (
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}],
            },
            "1948fd42b6bc8511d0e004c0c86d7a23",
        ),
        ({"role": "tool", "tool_call_id": "a", "content": "\ud83d"}, "42ed16ee18991b2d89ddf9bb745216b3"),
    ],
)
def test_the_digest_of_a_chat_message_never_changes(message, digest):
    """Erased messages are remembered by keys that derive from it, so no engine version may change these."""
    assert CHAT.read_message(json.dumps(message).encode(), len).digest.hex() == digest


if __name__ == "__main__":
    for name in CONVERSATIONS:
        path, text = FOLDER / f"{name}.txt", prompt(name)
        written = path.read_text(encoding="utf-8") if path.exists() else ""
        if written != text and written.startswith(f"Engine {ENGINE_VERSION},"):
            raise SystemExit(f"{name} has other bytes under the same ENGINE_VERSION; raise it first")
        path.write_text(text, encoding="utf-8")
