"""Loading the bundled data, and compiling the patterns, ahead of the first request."""

from msgspec.structs import replace

from ctxfold.policies.formats.registry import CHAT
from ctxfold.policies.planning.offline import OfflinePlanner
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.state.extras import Extras

_SAMPLE = "I need order 12345 by 18:00, and the Mabry Mill one too. Can you send it? 我的订单明天送到。"


def warm_up() -> None:
    """By folding a short conversation. The embeddings are left until a conversation needs them."""
    policy = preset("default").with_budget(600)
    policy = replace(policy, recall=replace(policy.recall, embeddings=0, gate=False))
    messages = [CHAT.text_message(role, _SAMPLE) for role in ["user", *["assistant", "user"] * 10]]
    planner = OfflinePlanner()
    planner.plan(planner.arguments(CHAT.request_of(messages, {}), policy), Extras())
