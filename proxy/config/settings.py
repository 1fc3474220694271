"""The configuration file. config.example.yaml explains each key."""

import os
import re
from collections import Counter
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from ctxfold.files import read_settings
from ctxfold.policies.settings.policy import PRESETS
from ctxfold.policies.settings.schema import (
    NAME_PATTERN,
    SECRET_PATTERN,
    Settings,
    SettingsError,
    convert,
    merged,
    nearest,
)

Secret = Annotated[str, Meta(pattern=SECRET_PATTERN)]
Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NotNegative = Annotated[float, Meta(ge=0, le=1e9)]
Window = Annotated[int, Meta(ge=128, le=100_000_000)]


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("url must start with http:// or https://, as in https://api.openai.com/v1")
    if "@" in parts.netloc or "?" in url:
        raise ValueError("url must hold no credentials and no query; a key goes in api_key")
    if not re.fullmatch(r'[!"$-~]+', url):
        raise ValueError("url must be ASCII, with no spaces and no #")
    if parts.path.rstrip("/").endswith(("/chat/completions", "/embeddings")):
        raise ValueError("url must be the base URL, as in https://api.openai.com/v1, without the endpoint's path")


class Upstream(Settings, frozen=True):
    url: str = "https://api.openai.com/v1"
    api_key: Secret | None = None
    window: Window | None = None
    timeout_seconds: Positive = 600

    def __post_init__(self) -> None:
        _check_url(self.url)


class Price(Settings, frozen=True):
    """Per million tokens. The cache rates are multiples of the input price."""

    input: NotNegative
    output: NotNegative = 0
    cache_read: NotNegative | None = None
    cache_write: NotNegative | None = None


class Model(Settings, frozen=True):
    match: str
    upstream: Upstream | None = None
    policy: str | None = None
    window: Window | None = None
    price: Price | None = None


class Prices(Settings, frozen=True):
    currency: str = "USD"
    per_usd: Positive | None = None
    cache_read: NotNegative = 0.1
    cache_write: NotNegative = 1.25


class Client(Settings, frozen=True):
    name: Name
    keys: Annotated[tuple[Secret, ...], Meta(min_length=1)]
    tenant: Name | None = None
    upstream_key: Secret | None = None
    policies: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    requests_per_minute: Positive | None = None


class Identity(Settings, frozen=True):
    session_headers: tuple[str, ...] = ()
    session_fields: tuple[str, ...] = ()
    user_headers: tuple[str, ...] = ()
    user_fields: tuple[str, ...] = ()

    @property
    def has_fields(self) -> bool:
        return bool(self.session_fields or self.user_fields)


class Endpoint(Settings, frozen=True):
    url: str
    model: str
    api_key: Secret | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_url(self.url)


class Summariser(Endpoint, frozen=True):
    timeout_seconds: Positive = 120
    max_source_tokens: Annotated[int, Meta(ge=200)] = 16_000


class Embeddings(Endpoint, frozen=True):
    timeout_seconds: Positive = 2


class Log(Settings, frozen=True):
    on_failure: Literal["refuse", "forward"] = "refuse"
    retention_days: Positive | None = None


class Config(Settings, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    db: str = "ctxfold.db"
    upstream: Upstream = Upstream()
    policy: str = "default"
    budget: Annotated[int, Meta(ge=100, le=100_000_000)] | None = None
    policies: dict[Name, str] = field(default_factory=dict)
    models: tuple[Model, ...] = ()
    clients: tuple[Client, ...] = ()
    identity: Identity = Identity()
    summariser: Summariser | None = None
    embeddings: Embeddings | None = None
    log: Log = Log()
    prices: Prices = Prices()
    admin_token: Secret | None = None
    allowed_origins: tuple[str, ...] = ()
    max_body_mb: Positive = 100
    cache_mb: Positive = 48
    shutdown_seconds: Positive = 600

    def __post_init__(self) -> None:
        if self.holds_open_key and not is_loopback(self.host):
            raise ValueError(
                f"host {self.host} would let anyone who reaches it spend the upstream's api_key; add `clients`"
            )
        if any(count > 1 for count in Counter(key for client in self.clients for key in client.keys).values()):
            raise ValueError("clients: the same key is listed twice")
        if len({client.name for client in self.clients}) < len(self.clients):
            raise ValueError("clients: two have the same name; give each its own, and the same `tenant`")
        for at, client in enumerate(self.clients):
            for name in client.policies or ():
                if name not in self.policy_names:
                    raise ValueError(f"clients[{at}].policies: {unknown_policy(name, self)}")

    @property
    def policy_names(self) -> list[str]:
        """All that a request may ask for: never a file of its choosing."""
        return [*PRESETS, *self.policies]

    @property
    def policy_references(self) -> dict[str, str]:
        """Each policy in use, by the key that names it."""
        of_models = {f"models[{at}].policy": model.policy for at, model in enumerate(self.models) if model.policy}
        return {"policy": self.policy, **{f"policies.{name}": name for name in self.policies}, **of_models}

    @property
    def upstreams(self) -> list[Upstream]:
        return list(dict.fromkeys([self.upstream, *(model.upstream for model in self.models if model.upstream)]))

    @property
    def holds_open_key(self) -> bool:
        """Whether callers need no key of their own to spend one of the operator's."""
        return not self.clients and any(upstream.api_key for upstream in self.upstreams)

    def model(self, name: str) -> Model:
        return next((model for model in self.models if fnmatchcase(name, model.match)), _ANY_MODEL)


_ANY_MODEL = Model("*")


def unknown_policy(name: str, config: Config) -> str:
    return f"unknown policy {name!r}; {nearest(name, config.policy_names)}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_config(path: Path | None = None, *, upstream: str | None = None, **flags: object) -> Config:
    """The file, with the flags that were given on top. Paths in the file are relative to it."""
    data = _anchored(read_settings(path), path.parent) if path else {}
    given = {name: value for name, value in flags.items() if value is not None}
    if upstream:
        given["upstream"] = {"url": upstream}
    source = str(path) if path and not given else f"{path} with the command line" if path else "command line"
    config = convert(merged(data, given), Config, source)
    for key, reference in config.policy_references.items():
        target = Path(config.policies.get(reference, reference))
        if str(target) not in PRESETS and not target.suffix and not target.exists():
            raise SettingsError(f"{source}: {key}: {unknown_policy(target.name, config)}")
    return config


def _anchored(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    data = {key: value for key, value in data.items() if value is not None}  # a section with every line commented out
    named = data["policies"] if isinstance(data.get("policies"), dict) else {}

    def anchor(holder: object, key: str) -> None:
        value = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and isinstance(value, str) and "://" not in value:
            is_name = value in PRESETS or (value in named and holder is not named)
            holder[key] = value if is_name and key != "db" else str(folder.absolute() / os.path.expanduser(value))

    anchor(data, "db")
    for holder in [data, *(data["models"] if isinstance(data.get("models"), list) else ())]:
        anchor(holder, "policy")
    for name in named:
        anchor(named, name)
    return data
