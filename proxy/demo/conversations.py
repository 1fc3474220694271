"""The demo's conversations: the chats of script.yaml, and an agent's tool loop."""

import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import yaml

Json = dict[str, Any]

_INVOICES = 150


@dataclass
class Conversation:
    session: str
    user: str
    messages: list[Json]
    states: dict[int, Json] = field(default_factory=dict)  # set when the conversation has this many messages
    tools: list[Json] = field(default_factory=list)


def conversations() -> list[Conversation]:
    support, travel, next_visit = map(_chat, yaml.safe_load((files(__package__) / "script.yaml").read_bytes()))
    return [_tool_loop(), travel, support, next_visit]


def _chat(script: Json) -> Conversation:
    chat = Conversation(script["session"], script["user"], [{"role": "system", "content": script["system"]}])
    rng = random.Random(0)
    for step in script["steps"]:
        if "state" in step:
            chat.states[len(chat.messages)] = step["state"]
            continue
        for asked, answer in _browsing(step["browse"], script, rng) if "browse" in step else [step]:
            chat.messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
    return chat


def _browsing(names: list[str], script: Json, rng: random.Random) -> Iterator[tuple[str, str]]:
    for subject in (variant.replace("NAME", name) for name in names for variant in script["variants"]):
        for asked, template in script["questions"]:
            answer = re.sub(r"\{(.*?)\}", lambda found: rng.choice(found[1].split("|")), template)
            yield asked.replace("SUBJECT", subject), answer.replace("SUBJECT", subject)


def _tool_loop() -> Conversation:
    rng = random.Random(0)
    task = f"Check invoices INV-7001 to INV-{7000 + _INVOICES} and list the unpaid ones. Never change an invoice."
    messages: list[Json] = [
        {"role": "system", "content": "You are a bookkeeping agent."},
        {"role": "user", "content": task},
    ]
    invoices = [_invoice(7001 + number, rng) for number in range(_INVOICES)]
    unpaid: list[str] = []
    for number, invoice in enumerate(invoices):
        function = {"name": "get_invoice", "arguments": json.dumps({"id": invoice["id"]})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        so_far = f"Unpaid so far: {', '.join(unpaid)}." if unpaid else None
        messages.append({"role": "assistant", "content": so_far, "tool_calls": [call]})
        if invoice["status"] == "unpaid":
            unpaid.append(invoice["id"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(invoice)})
    messages.append({"role": "assistant", "content": f"These are unpaid: {', '.join(unpaid)}."})
    parameters = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    tool = {"name": "get_invoice", "description": "Fetches one invoice.", "parameters": parameters}
    return Conversation("invoice-agent", "accounts", messages, tools=[{"type": "function", "function": tool}])


def _invoice(number: int, rng: random.Random) -> Json:
    goods = ("tent pegs", "guy lines", "gas cartridges", "repair tape", "map cases", "boot laces", "dry bags", "mugs")
    lines = [
        {"item": item, "quantity": rng.randint(2, 90), "unit_price": rng.randint(150, 2400) / 100, "tax": "standard"}
        for item in rng.sample(goods, 7)
    ]
    return {"id": f"INV-{number}", "status": "unpaid" if rng.random() < 0.1 else "paid", "lines": lines}
