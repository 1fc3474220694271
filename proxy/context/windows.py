"""What is known of each model: its window, and how its token count compares with ctxfold's."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

import aiohttp

from ctxfold.policies.caching import Lru
from ctxfold.policies.formats.parts import objects_in
from ctxfold.policies.formats.refusals import Overflow
from ctxfold.policies.text.json import read_object
from ctxfold.proxy.common.catalogue import listed_model, load_table
from ctxfold.proxy.config.settings import Config
from ctxfold.proxy.network.access import KEY_HEADERS, gateway_credentials
from ctxfold.proxy.network.upstream import Route, request_options, root_of

_PROBE_SECONDS = 2
_PROBE_AGAIN_SECONDS = 300
_UNANSWERED_AGAIN_SECONDS = 10  # the server may be starting, or the caller's key may have been wrong
_LEARNED_SECONDS = 3600  # a server may come back with a larger window
_SMALLEST_WINDOW = 128
_WINDOW_KEYS = ("max_model_len", "context_length", "max_input_tokens", "max_context_length", "context_window")
# Ollama gives a window only for a loaded model, and silently drops what does not fit its smallest default.
_OLLAMA_DEFAULT, _UNLOADED_AGAIN_SECONDS = 4096, 1
# Counting too high only leaves room unused, so a low report never loosens the budget.
_CALIBRATION_RANGE = 1.0, 3.0
# In a small prompt a template's fixed overhead would pass for a ratio. This much is needed, or a quarter of the budget.
_MEASURABLE_TOKENS = 2000


class Window(NamedTuple):
    tokens: int | None = None
    is_guess: bool = False  # so it bounds the budget, but nothing is refused or clipped for it


@dataclass
class _Known:
    probe: "asyncio.Task[None] | None" = None
    probed: Window = field(default_factory=Window)
    probe_due: float = 0


class Windows:
    def __init__(self, config: Config, http: aiohttp.ClientSession) -> None:
        self._config, self._http = config, http
        self._known = Lru(1000)
        # By tenant: what one caller's requests provoke must not shrink another's prompts.
        self._learned, self._ratios = Lru(20_000), Lru(20_000)

    async def window(self, route: Route, model: str) -> Window:
        """From configuration, else the upstream, else the table; never above what an overflow error has taught."""
        window, now = Window(self._config.model(model).window or route.upstream.window), time.monotonic()
        if window.tokens is None:
            known = self._about(route, model)
            if now >= known.probe_due and (known.probe is None or known.probe.done()):
                known.probe = asyncio.create_task(self._probe(route, model, known))
            if known.probe and (not known.probe_due or known.probed.is_guess):
                await asyncio.shield(known.probe)
            window = known.probed
        if window.tokens is None:
            await load_table()
            if (listed := listed_model(model)) and listed.context_window:
                window = Window(listed.context_window, is_guess=True)  # the same model has other windows elsewhere
        learned, until = self._learned.get((route.tenant, route.upstream.url, model)) or (0, 0)
        if now >= until:
            return window
        return Window(learned if window.is_guess else min(window.tokens or learned, learned))

    def calibration(self, tenant: str, route: Route, model: str) -> float:
        ratio: float = self._ratios.get((tenant, route.upstream.url, model)) or 1.0
        return round(ratio, 2)

    def calibrate(self, route: Route, model: str, counted: int, reported: int | None, budget: int | None) -> None:
        if not reported or (counted < _MEASURABLE_TOKENS and (budget is None or counted * 4 < budget)):
            return
        key, (lowest, highest) = (route.tenant, route.upstream.url, model), _CALIBRATION_RANGE
        ratio, before = min(max(reported / counted, lowest), highest), self._ratios.get(key) or 1.0
        self._ratios.put(key, ratio if ratio > before else before + (ratio - before) / 4)

    def learn(self, route: Route, model: str, overflow: Overflow, refused_tokens: int) -> None:
        """An error that names no limit still shows that the window is smaller than the prompt."""
        window = max(_SMALLEST_WINDOW, overflow.window or min(refused_tokens, 2**31) - 1)
        self._learned.put((route.tenant, route.upstream.url, model), (window, time.monotonic() + _LEARNED_SECONDS))

    def _about(self, route: Route, model: str) -> _Known:
        known: _Known | None = self._known.get((route.upstream.url, model))
        if known is None:
            self._known.put((route.upstream.url, model), known := _Known())
        return known

    async def _probe(self, route: Route, model: str, known: _Known) -> None:
        root, again = root_of(route.upstream), _PROBE_AGAIN_SECONDS
        # llama.cpp's router would otherwise load the model to answer.
        properties = f"{root}/props?{urlencode({'model': model, 'autoload': 'false'})}"
        urls = (f"{route.upstream.url.rstrip('/')}/models", properties, f"{root}/api/ps", f"{root}/api/v1/models")
        if root != "https://api.openai.com":  # which gives no windows
            answers = await asyncio.gather(*(self._get(route, url) for url in urls))
            listing, llama, ollama, studio = (answer or {} for answer in answers)
            found = _listed_window(listing.get("data"), model) or _llama_window(llama)
            found = (
                found or _listed_window(ollama.get("models"), model) or _lm_studio_window(studio.get("models"), model)
            )
            if found:
                known.probed = Window(found)
            elif isinstance(ollama.get("models"), list) and not model.endswith("cloud"):
                # An idle model is unloaded, and comes back as it was.
                known.probed = known.probed if known.probed.tokens else Window(_OLLAMA_DEFAULT, is_guess=True)
                again = _UNLOADED_AGAIN_SECONDS
            elif (
                answers[0] is None
                or "models" in studio
                or any("status" in each for each in objects_in(listing.get("data")))
            ):
                again = _UNANSWERED_AGAIN_SECONDS  # the last two are servers that load a model when it is asked for
        known.probe_due = time.monotonic() + again

    async def _get(self, route: Route, url: str) -> dict[str, Any] | None:
        """None where asking again may give more."""
        headers = {name: route.headers[name] for name in (*KEY_HEADERS, "anthropic-version") if name in route.headers}
        headers.update(gateway_credentials(route.headers))
        options = {**request_options(route.upstream), "timeout": aiohttp.ClientTimeout(_PROBE_SECONDS)}
        try:
            async with self._http.get(url, headers=headers, **options) as response:
                if response.status == 401 or response.status >= 500:
                    return None
                return read_object(await response.read()) if response.status == 200 else {}
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError):
            return None


def _listed_window(entries: object, model: str) -> int | None:
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and (entry.get("id") or entry.get("name")) in (model, f"{model}:latest"):
            return next(filter(None, (_plausible(entry.get(key)) for key in _WINDOW_KEYS)), None)
    return None


def _lm_studio_window(entries: object, model: str) -> int | None:
    """That of the loaded instance, which is usually far below the model's most."""
    for entry in objects_in(entries):
        for instance in objects_in(entry.get("loaded_instances")):
            if model in (entry.get("key"), instance.get("id")) and isinstance(instance.get("config"), dict):
                return _plausible(instance["config"].get("context_length"))
    return None


def _llama_window(properties: dict[str, Any]) -> int | None:
    settings = properties.get("default_generation_settings")
    return _plausible(settings.get("n_ctx")) if isinstance(settings, dict) else None


def _plausible(window: object) -> int | None:
    return window if type(window) is int and _SMALLEST_WINDOW <= window < 2**31 else None
