"""docs/policies.md shows what the engine really does."""

import re
from pathlib import Path

import msgspec
import yaml

from ctxfold.policies.settings.policy import PRESETS, build_policy, preset
from tests.engine.player import Player
from tests.engine.test_stories import story

PAGE = (Path(__file__).parents[2] / "docs" / "policies.md").read_text(encoding="utf-8")
GROOMING = "Baths dry out the skin, so keep them rare. " * 22 + "\n\nA rubber curry brush suits a beagle's short coat."


def example_prompt():
    talk = story(
        "Hi, I want a red jacket, budget $500.",
        "Always copy me on emails to the courier.",
        ("How should I groom a beagle?", GROOMING),
        ("Is my order A88213 on its way?", "Yes, with tracking number TR-5521."),
        "Actually, make it black.",
        ...,
        "Which brush did you suggest for the beagle?",
    )
    return Player(1200, layers={"recall": 0.06}).play(talk).messages


def test_the_folded_prompt_is_the_real_one():
    messages = example_prompt()
    assert messages[1]["content"] in PAGE
    assert messages[-1]["content"] in PAGE


def test_every_key_is_listed_with_its_default():
    defaults = {}
    for section, value in msgspec.json.decode(preset("default").text).items():
        defaults |= {f"{section}.{key}": v for key, v in value.items()} if isinstance(value, dict) else {section: value}
    listed = {key: yaml.safe_load(value) for key, value in re.findall(r"^\| `([\w.]+)` \| `([^`]+)` \|", PAGE, re.M)}
    assert listed == defaults


def test_every_preset_is_listed_and_the_example_policy_loads():
    assert all(f"| `{name}` |" in PAGE for name in PRESETS)
    (example,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    policy = build_policy(yaml.safe_load(example), "docs")
    assert (policy.budget.working_memory, policy.memory.keep_above) == (8000, 55)
