"""Prometheus metrics."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from ctxfold.proxy.common.occupancy import occupancy
from ctxfold.storage.rows import Ended, Started, columns

# Clients choose the name, and each one is a series that never goes away. So a model has to answer once to get one.
_MOST_MODELS, _LONGEST_MODEL = 100, 200
_TOKEN_COLUMNS = {
    "tokens_in": "received",
    "tokens_sent": "sent",
    "cached_tokens": "cached",
    "completion_tokens": "completion",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._models: set[str] = set()
        self._requests = Counter(
            "ctxfold_requests", "Calls to a model.", ["kind", "model", "policy", "action", "status"], registry=registry
        )
        self._tokens = Counter("ctxfold_tokens", "Tokens of those calls.", ["kind", "model", "type"], registry=registry)
        self._planning = Histogram(
            "ctxfold_plan_seconds",
            "From a request's arrival to its finished plan.",
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1, 5),
            registry=registry,
        )
        self._first_token = Histogram(
            "ctxfold_first_token_seconds",
            "From a request's arrival to the first bytes of its reply.",
            buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
            registry=registry,
        )
        self._occupancy = Histogram(
            "ctxfold_working_memory_ratio",
            "How full working memory was.",
            buckets=(0.25, 0.5, 0.8, 0.9, 1),
            registry=registry,
        )
        self.unmanaged = Counter(
            "ctxfold_unmanaged", "Requests that went out without being folded.", ["reason"], registry=registry
        )
        self.refusals = Counter("ctxfold_errors", "Errors that ctxfold answered itself.", ["code"], registry=registry)

    def observe(self, row: Started, end: Ended) -> None:
        if len(self._models) < _MOST_MODELS and len(row["model"]) <= _LONGEST_MODEL and (end["status"] or 0) < 400:
            self._models.add(row["model"])
        model = row["model"] if row["model"] in self._models else "other"
        self._requests.labels(row["kind"], model, row["policy"], row["action"], end["status"]).inc()
        for column, tokens in columns({**row, **end}, *_TOKEN_COLUMNS).items():
            if tokens:
                self._tokens.labels(row["kind"], model, _TOKEN_COLUMNS[column]).inc(tokens)
        if row["kind"] != "summary":
            self._planning.observe(row["plan_ms"] / 1000)
            if end["first_token_ms"] is not None:
                self._first_token.observe(end["first_token_ms"] / 1000)
            if row["budget"]:
                self._occupancy.observe(occupancy(row["tokens_sent"], row["tokens_fixed"], row["budget"]))

    def exposition(self) -> bytes:
        """With several workers, the sum over all of them."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
