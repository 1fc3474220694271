"""The engine without a server or a log."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ctxfold.files import loaded_policy, read_policy
from ctxfold.models import model_in_use
from ctxfold.policies.explain.explanation import explain_plan
from ctxfold.policies.explain.provenance import Explanation
from ctxfold.policies.formats.registry import FORMATS
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.offline import OfflinePlanner, Planned
from ctxfold.policies.planning.plan import Action
from ctxfold.policies.settings.policy import PRESETS, Policy, preset
from ctxfold.policies.settings.schema import SettingsError, nearest
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.text.json import BadRequest, dump, parse

__all__ = ["BadRequest", "Context", "Explanation", "MessageTooLong", "Prompt", "SettingsError", "Source"]


class Source(NamedTuple):
    """Where a message of a prompt came from."""

    position: int  # in the list that was folded
    before: str = ""  # what ctxfold put in front of its text
    after: str = ""  # and behind it


class Prompt:
    """What to send. A message that ctxfold did not change is the caller's own object."""

    def __init__(self, planned: Planned, originals: Sequence[Any]) -> None:
        plan, request = planned.plan, planned.arguments.request
        leading, added = len(request.system), plan.state.added_texts()
        starts = [*(request.entry_starts or range(len(originals))), len(originals)][leading:]
        self.messages: list[Any] = list(originals[:leading])
        self.sources = [Source(at) for at in range(leading)]
        for at, rewritten in plan.parts:
            start, end = starts[at : at + 2]
            entries = request.format.entries(rewritten) if rewritten else originals[start:end]
            self.messages += entries
            self.sources += [Source(min(start + n, end - 1), *added.get(at, ())) for n in range(len(entries))]
        self.tokens_in: int = plan.tokens_in
        self.tokens_sent: int = plan.tokens_sent
        self.action: Action = plan.action
        self._planned = planned

    def __repr__(self) -> str:
        return f"<Prompt {self.action}: {self.tokens_sent} of {self.tokens_in} tokens in {len(self.messages)} messages>"

    def explain(self) -> Explanation:
        """Where each part of the prompt came from, and what became of each message."""
        return explain_plan(self._planned)


class Context:
    """Folds any number of conversations, which it tells apart by their messages. Threads can share one."""

    def __init__(
        self,
        budget: int | None = None,
        policy: str | os.PathLike[str] | Mapping[str, Any] = "default",
        *,
        window: int | None = None,
    ) -> None:
        """`policy` is a preset, a file or its keys, and `window` the model's. Raises `SettingsError`."""
        if window is not None and (type(window) is not int or window < 100):
            raise SettingsError(f"window: expected a whole number of at least 100, not {window!r}")
        self._policy, self._window = _policy_of(policy).with_budget(budget, "Context"), window
        self._planner, self._lock = OfflinePlanner(), Lock()

    def fold(
        self,
        messages: Iterable[Any],
        *,
        tools: Iterable[Any] | None = None,
        instructions: Any = None,
        format: str = "chat",
        scene: str = "",
    ) -> Prompt:
        """`messages` is the whole history, and is left as it is. Raises `BadRequest` or `MessageTooLong`."""
        if format not in FORMATS:
            raise BadRequest(f"Unknown format {format!r}; {nearest(format, FORMATS)}")
        wire = FORMATS[format]
        if instructions and not wire.instructions_key:
            raise BadRequest("Chat completions have their instructions among the messages.")
        originals = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        fields = {"tools": list(tools or ()), wire.instructions_key: instructions}
        given = parse(_encoded({key: value for key, value in fields.items() if value}))
        request = wire.request_of(list(map(_encoded, originals)), given)
        extras = Extras(time.time(), self._window, scene=scene, embedder=model_in_use(self._policy.recall.model))
        with self._lock:
            return Prompt(self._planner.plan(self._planner.arguments(request, self._policy), extras), originals)


def _policy_of(given: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    if isinstance(given, Mapping):
        policy = loaded_policy(dict(given), "policy")
    elif isinstance(given, str) and given in PRESETS:
        policy = preset(given)
    elif (path := Path(given)).suffix or path.exists():
        policy = read_policy(path, path.stem)
    else:
        raise SettingsError(f"unknown policy {str(given)!r}; {nearest(given, PRESETS)}")
    # A library keeps no log to hold a shadow plan, so all that is left of shadow mode is sending the original.
    return replace(policy, strategies=()) if policy.shadow else policy


def _encoded(value: object) -> bytes:
    try:
        try:
            return _encode(value)
        except UnicodeEncodeError:  # a lone surrogate, which only the slower standard encoder takes
            return dump(value, default=_fields_of)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRequest(f"Messages and tools must be JSON values or SDK objects: {error}") from None


def _fields_of(value: object) -> object:
    """SDKs give replies as pydantic models, and applications append those to the history as they are."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    raise TypeError(f"{type(value).__name__} is neither")


_encode = msgspec.json.Encoder(enc_hook=_fields_of).encode
