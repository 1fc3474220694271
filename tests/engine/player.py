"""Playing conversations through the engine alone."""

import json
from typing import NamedTuple

from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.planning.offline import OfflinePlanner
from ctxfold.policies.planning.plan import Plan
from ctxfold.policies.settings.policy import build_policy
from ctxfold.policies.state.extras import Extras
from tests.support.talk import requests_of
from tests.support.upstream import Received


class Sent(NamedTuple):
    plan: Plan
    body: bytes

    messages = Received.messages
    text = Received.text

    def lines(self, *layers):
        return [line for block in self.plan.state.blocks for line in block.lines if not layers or line.layer in layers]

    def layer(self, *layers):
        return "\n".join(line.text for line in self.lines(*layers))


class Player:
    def __init__(self, tokens=None, extends="default", **keys):
        self.policy = build_policy({"extends": extends, **keys}, "test").with_budget(tokens)
        self.planner = OfflinePlanner()
        self.history = None
        self.folds = 0

    def send(self, messages, fields=None, **extras):
        request = CHAT.read_request(json.dumps({"model": "m", **(fields or {}), "messages": messages}).encode())
        planned = self.planner.plan(self.planner.arguments(request, self.policy), Extras(**extras))
        self.history = planned.arguments.history
        self.folds += planned.plan.action == "folded"
        return Sent(planned.plan, planned.body)

    def play(self, messages, **extras):
        """Every turn in order. Gives what was sent last."""
        return [self.send(request, **extras) for request in requests_of(messages)][-1]
