"""Playing conversations through the engine alone, with state stored as the proxy stores it."""

import json
from typing import NamedTuple

from policies.history import empty_history
from policies.plan import Plan, body_of, plan
from policies.policy import build_policy
from policies.state import Extras, State
from policies.wire.request import read_request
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
        self.history = empty_history("tenant", self.policy.budget.encoding)
        self.states = {}
        self.folds = 0

    def send(self, messages, fields=None, **extras):
        request = read_request(json.dumps({"model": "m", **(fields or {}), "messages": messages}).encode())
        raws = request.conversation
        shared = self.history.shared_with(raws)
        history = self.history = self.history.reading(shared, raws[shared:])
        previous = next((self.states[node] for node in reversed(history.nodes) if node in self.states), State())
        planned = plan(request, history, previous, self.policy, Extras(**extras))
        if planned.state != previous:
            self.states[history.nodes[-1]] = planned.state
        if planned.shared and len(history) > 1:
            self.states[history.nodes[-2]] = planned.shared
        self.folds += planned.action == "folded"
        return Sent(planned, body_of(request, history, planned))

    def play(self, messages, **extras):
        """Every turn in order. Gives what was sent last."""
        return [self.send(request, **extras) for request in requests_of(messages)][-1]
