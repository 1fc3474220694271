"""The fitted weights, and how they turn features into chances. `fitting/` writes them.

Features and weights are multiples of a power of two, so their products and sums are exact on every processor.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from ctxfold.policies.caching import lazy
from ctxfold.policies.text.lexicon import plain

Floats = NDArray[np.float64]
Features = dict[str, ArrayLike]

FEATURE_STEPS = 64

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\?")
_SPACED_WORD = re.compile(r"([A-Za-z]+)")
_TELLING_WEIGHT = 0.3
_MOST_WORDS = 80
_LEAST_ODDS = -30
_SHAPES = ("?", "_0", "_ed", "_")
SPEAKER = "<speaker>"


class Wording(Struct, frozen=True, dict=True):
    """A linear model over a sentence's common words and their pairs. Any other word counts only by its shape."""

    vocabulary: list[str]
    weights: dict[str, float]
    bias: float

    @lazy
    def _known(self) -> dict[str, str]:
        return {word: word for word in self.vocabulary}

    @lazy
    def _telling(self) -> frozenset[str]:
        spaced = filter(_SPACED_WORD.fullmatch, self.vocabulary)
        return frozenset(word for word in spaced if self.weights.get(word, 0) > _TELLING_WEIGHT)

    def without_telling_words(self, sentence: str) -> str:
        """Words such as "remind" and "earlier" say that something is wanted, but not what."""
        return "".join([piece for piece in _SPACED_WORD.split(sentence) if piece.lower() not in self._telling])

    def words(self, sentence: str, speakers: Collection[str] = ()) -> list[str]:
        known = self._known.get
        return [SPEAKER if word in speakers else known(word) or _shape(word) for word in words_of(sentence)]

    def score(self, sentence: str, speakers: Collection[str] = ()) -> tuple[float, float]:
        """The log odds, and the share of the words that it knows, which is low in a language that it does not."""
        words = self.words(sentence, speakers)
        odds = self.bias + sum(filter(None, map(self.weights.get, grams_of(words))))
        return odds, (len(words) - sum(map(words.count, _SHAPES))) / max(1, len(words))


class Network(Struct, frozen=True, dict=True):
    """One hidden layer, from named features to a chance."""

    features: list[str]
    hidden: list[list[float]]  # a row for each feature, then one of biases
    output: list[float]  # a weight for each hidden unit, then the bias

    @lazy
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.hidden), np.array(self.output)

    def chances(self, features: Features) -> Floats:
        hidden, output = self._arrays
        units = matrix(features, self.features) @ hidden[:-1]
        units += hidden[-1]
        odds = np.maximum(np.maximum(units, 0, out=units) @ output[:-1] + output[-1], _LEAST_ODDS)
        chances: Floats = (1 / (1 + np.exp(-odds))).round(9)  # processors differ in the last bit of a power
        return chances


class Model(Struct, frozen=True):
    refers_back: Wording
    lasting: Wording
    asks: Network  # a sentence of the newest message needs something folded
    answers: Network  # given that, it needs this passage
    passage_later: Network
    name_now: Network  # the next reply uses this name
    name_later: Network


@cache
def fitted() -> Model:
    return msgspec.json.decode((files("ctxfold.policies") / "weights.json").read_bytes(), type=Model)


def matrix(features: Features, names: Sequence[str]) -> Floats:
    """A row for each candidate. A feature that is one number holds for them all."""
    values = [features[name] for name in names]
    rows = np.empty((len(values), next(len(each) for each in values if isinstance(each, np.ndarray))))
    for at, each in enumerate(values):
        rows[at] = each
    rows *= FEATURE_STEPS
    np.rint(rows, out=rows)
    rows *= 1 / FEATURE_STEPS
    return rows.T


def words_of(sentence: str) -> list[str]:
    found: list[str] = _WORD.findall(plain(sentence).lower().replace("'", ""))
    return found[:_MOST_WORDS]


def grams_of(words: list[str]) -> set[str]:
    return {*words, *map(" ".join, pairwise(["^", *words, "$"]))}


def _shape(word: str) -> str:
    return "?" if word == "?" else "_0" if word[0].isdigit() else "_ed" if word.endswith("ed") else "_"


def best_of(scores: Floats, count: int) -> NDArray[np.intp]:
    """Of equal ones, the latest. Rounded, because processors differ in the last bit of a logarithm."""
    keys = np.rint(scores * 2**20).astype(np.int64) * len(scores) + np.arange(len(scores))
    return np.argpartition(-keys, count)[:count] if len(keys) > count else np.arange(len(keys))
