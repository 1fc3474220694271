"""What a plan is made from, besides its state and extras."""

from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.request import Request
from ctxfold.policies.settings.policy import Policy


class Arguments(NamedTuple):
    request: Request
    history: History
    policy: Policy
