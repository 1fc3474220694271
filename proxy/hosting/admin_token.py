"""The operator's token: configured, or made at first start and kept in a file that only its owner can read."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from ctxfold.policies.settings.schema import SettingsError
from ctxfold.proxy.config.settings import Config
from ctxfold.storage.opening import is_url, sqlite_path


def token_path(config: Config) -> Path:
    if is_url(config.db):
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "ctxfold" / "admin.token"
    return Path(f"{sqlite_path(config.db)}.token")


def admin_token(config: Config) -> tuple[str, bool]:
    """The token, and whether it was made just now."""
    if config.admin_token:
        return config.admin_token, False
    path = token_path(config)
    is_new = not path.exists()
    try:
        if is_new:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Linked into place once it is whole, so that a process starting at the same moment reads the same one.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                print(secrets.token_urlsafe(24), file=draft, flush=True)
                os.link(draft.name, path)
        token = path.read_text().strip()
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}; or set admin_token") from None
    if not token:
        raise SettingsError(f"{path}: is empty; delete it, or set admin_token")
    return token, is_new
