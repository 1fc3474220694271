"""Keeps a conversation of any length within a token budget: as a proxy, or as the library `ctxfold.Context`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctxfold.library import Context, Prompt, Source
    from ctxfold.policies.explain.provenance import Explanation
    from ctxfold.policies.planning.fold import MessageTooLong
    from ctxfold.policies.settings.schema import SettingsError
    from ctxfold.policies.text.json import BadRequest

__all__ = ["BadRequest", "Context", "Explanation", "MessageTooLong", "Prompt", "SettingsError", "Source"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `ctxfold --help` does not wait for the engine.
    if name in __all__:
        return getattr(import_module("ctxfold.library"), name)
    raise AttributeError(f"module 'ctxfold' has no attribute {name!r}")
