"""The keys of a policy. Their defaults and meanings are in presets/default.yaml, which every policy extends."""

import re
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
import yaml
from blake3 import blake3

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.caching import lazy
from ctxfold.policies.settings.schema import Settings, SettingsError, convert, merged, nearest
from ctxfold.policies.text.lexicon import builtin_field_names
from ctxfold.policies.upgrades import upgraded_policy

PRESETS = ("default", "passthrough", "truncate", "support", "coding", "qa")

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Score = Annotated[int, msgspec.Meta(ge=0, le=100)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Tokens = Annotated[int, msgspec.Meta(ge=100)]
Span = Annotated[float, msgspec.Meta(gt=0)]


class Budget(Settings, frozen=True):
    tokens: Tokens | None
    working_memory: Tokens
    window_share: Annotated[float, msgspec.Meta(ge=0.1, le=1)]
    encoding: str
    oversize_user_message: Literal["refuse", "clip"]


class Folding(Settings, frozen=True):
    trigger: Annotated[float, msgspec.Meta(ge=0.2, le=1)]
    depth: Annotated[float, msgspec.Meta(ge=0.05, le=0.9)]
    recent_turns: Count
    early: tuple[Literal["scene_change", "withdrawal", "closing"], ...]

    def __post_init__(self) -> None:
        if self.depth >= self.trigger:
            raise ValueError("depth must be below trigger, or every turn would fold")


class Layers(Settings, frozen=True):
    recent: Share
    pinned: Share
    preferences: Share
    facts: Share
    summary: Share
    calls: Share
    files: Share
    names: Share
    recall: Share


class Field(Settings, frozen=True):
    patterns: tuple[str, ...]
    single: bool = True
    pinned: bool = True

    def __post_init__(self) -> None:
        _check_patterns(self.patterns)


class Memory(Settings, frozen=True):
    keep_above: Score
    drop_below: Score
    half_life_turns: Span
    half_life_hours: Span | None
    temporary_turns: Count
    corrections: bool
    pinned_fields: tuple[str, ...]
    fields: dict[str, Field]
    rule_patterns: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_patterns(self.rule_patterns)
        if self.drop_below > self.keep_above:
            raise ValueError("drop_below must not be above keep_above")
        known = [*builtin_field_names(), *self.fields]
        for name in self.pinned_fields:
            if name not in known:
                raise ValueError(f"pinned_fields: unknown field {name!r}; {nearest(name, known)}")


class Scenes(Settings, frozen=True):
    detect: bool
    archive: bool


class Summary(Settings, frozen=True):
    tokens: Count
    levels: Annotated[int, msgspec.Meta(ge=1, le=8)]


class Recall(Settings, frozen=True):
    max_tokens: Count
    gate: bool
    embeddings: Share
    model: str | None
    price: Annotated[float, msgspec.Meta(gt=0, le=1)]

    @property
    def token_price(self) -> float:
        """The chance of being needed that earns one token its place in a note."""
        return self.price / 1000 * self.gate

    @property
    def trust(self) -> float:
        """In embeddings, against the weight that they had when the model was fitted."""
        return min(1, 2 * self.embeddings)


class Tools(Settings, frozen=True):
    instructions: tuple[str, ...]
    reports: tuple[str, ...]
    read_only: tuple[str, ...]


class BusinessState(Settings, frozen=True):
    required: tuple[str, ...]


class ProfileSettings(Settings, frozen=True):
    enabled: bool
    facts_per_turn: Count
    expire_days: Span | None


class Policy(Settings, frozen=True, dict=True):
    name: str
    shadow: bool
    strategies: tuple[Literal["truncate", "summarise", "retrieve"], ...]
    budget: Budget
    fold: Folding
    layers: Layers
    memory: Memory
    scenes: Scenes
    summary: Summary
    recall: Recall
    tools: Tools
    state: BusinessState
    profile: ProfileSettings

    @lazy
    def text(self) -> bytes:
        """Every key with its value, as JSON: what the log keeps, and `policy_from_text` reads."""
        return msgspec.json.encode(self, order="deterministic")

    @lazy
    def fingerprint(self) -> bytes:
        return blake3(b"%d:%s%s" % (ENGINE_VERSION, _weights_digest(), self.text)).digest(16)

    @lazy
    def statement_settings(self) -> bytes:
        """All that a message's statements depend on. Policies that agree in it share them."""
        return msgspec.json.encode([self.memory.fields, self.memory.rule_patterns, self.memory.pinned_fields])

    def with_budget(self, tokens: int | None, source: str = "--budget") -> "Policy":
        if tokens is None:
            return self
        return convert(merged(msgspec.json.decode(self.text), {"budget": {"tokens": tokens}}), Policy, source)


def build_policy(data: dict[str, Any], source: str) -> Policy:
    """The policy that `data` describes, on top of the preset that it `extends`."""
    return convert(_resolved(data, source), Policy, source)


def policy_from_text(text: bytes, engine: int) -> Policy:
    """A policy that `engine` logged, as today's engine would run it. Keys that have gone since are left out."""
    keys = upgraded_policy(msgspec.json.decode(text), engine)
    return build_policy(_still_known(keys, _preset_data("default")), "logged policy")


def _still_known(keys: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A mapping that is empty by default, such as `memory.fields`, takes any keys."""
    return {
        key: _still_known(value, defaults[key]) if defaults[key] and isinstance(value, dict) else value
        for key, value in keys.items()
        if key in defaults
    }


@cache
def preset(name: str) -> Policy:
    return build_policy({"extends": name}, f"preset {name}")


def _resolved(data: dict[str, Any], source: str) -> dict[str, Any]:
    changes = dict(data)
    parent = changes.pop("extends", "default")
    if parent not in PRESETS:
        raise SettingsError(f"{source}: extends: unknown preset {parent!r}; {nearest(parent, PRESETS)}")
    base = _preset_data(parent)
    return merged(base if parent == "default" else _resolved(base, source), changes)


@cache
def _preset_data(name: str) -> dict[str, Any]:
    data: dict[str, Any] = yaml.load(
        (files("ctxfold.policies") / "presets" / f"{name}.yaml").read_bytes(), yaml.CSafeLoader
    )
    return data


@cache
def _weights_digest() -> bytes:
    return blake3((files("ctxfold.policies") / "weights.json").read_bytes()).digest()


def _check_patterns(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"bad pattern {pattern!r}: {error}") from None
