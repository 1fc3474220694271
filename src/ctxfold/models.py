"""Finding the embedding model that a policy names, on disk or on the Hugging Face hub."""

import logging
import re
import time
from collections.abc import Callable
from pathlib import Path
from threading import Thread

from blake3 import blake3

from ctxfold.policies.settings.schema import SettingsError

BUNDLED = "the bundled WordLlama l2_supercat"

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FILES = ("model.safetensors", "tokenizer.json")
_INNER_FOLDER = "0_StaticEmbedding"  # where sentence-transformers puts them
_RETRY_SECONDS = 300

_names: dict[str, str] = {}  # by reference, the name under which it is loaded
_next_download: dict[str, float] = {}

# Is told the model that is in use after a download, and why if that is not the one that was asked for.
Listener = Callable[[str, str], None]


def anchored(reference: str, folder: Path) -> str:
    """A folder as an absolute path, and a hub id as it is."""
    path = folder.absolute() / Path(reference).expanduser()
    return reference if _HUB_ID.fullmatch(reference) and not path.is_dir() else str(path)


def load_model(reference: str, *, download: bool = False) -> str:
    """The name for a plan's extras; none for a hub's model that is not on disk. Raises `SettingsError`."""
    if reference not in _names:
        folder = _from_hub(reference, download) if _HUB_ID.fullmatch(reference) else Path(reference)
        if folder is None:
            return ""
        _names[reference] = _load(reference, folder)
    return _names[reference]


def _warn(model: str, cause: str) -> None:
    if cause:
        logging.getLogger("ctxfold").warning("%s; using %s", cause, model)


def model_in_use(reference: str | None, report: Listener = _warn) -> str:
    """Never waits. A missing model is fetched in the background, and the bundled one serves until then."""
    if reference is None or reference in _names:
        return _names.get(reference or "", "")
    if time.monotonic() >= _next_download.get(reference, 0):
        _next_download[reference] = float("inf")
        Thread(target=_download, args=(reference, report), daemon=True).start()
    return ""


def _download(reference: str, report: Listener) -> None:
    try:
        report(load_model(reference, download=True), "")
    except SettingsError as error:
        report(BUNDLED, str(error))
    _next_download[reference] = time.monotonic() + _RETRY_SECONDS


def _from_hub(reference: str, download: bool) -> Path | None:
    from huggingface_hub import snapshot_download

    patterns = [folder + name for folder in ("", f"{_INNER_FOLDER}/") for name in _FILES]
    try:
        folder = Path(snapshot_download(reference, allow_patterns=patterns, local_files_only=not download))
    except Exception as error:  # the hub's client has many kinds
        if download:
            raise SettingsError(f"recall.model: cannot download {reference} ({type(error).__name__})") from None
        return None
    is_whole = all(any(folder.rglob(name)) for name in _FILES)
    return folder if download or is_whole else None


def _load(reference: str, folder: Path) -> str:
    from ctxfold.policies.text.embedding import LOADED, Embedder

    folder = folder / _INNER_FOLDER if (folder / _INNER_FOLDER).is_dir() else folder
    try:
        hasher = blake3()
        for name in _FILES:
            hasher.update((folder / name).read_bytes())
        name = f"{reference}@{hasher.hexdigest(4)}"
        LOADED[name] = Embedder(folder)
    except Exception as error:  # tokenizers and safetensors raise plain exceptions
        raise SettingsError(f"recall.model: cannot use {reference}: {error}") from None
    return name
