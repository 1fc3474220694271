"""From labelled rows to the engine's own structures."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from ctxfold.policies.ranking.model import Features, Floats, Network, Wording, grams_of, matrix, words_of

_WEIGHT_STEPS = 1024
_SEEDS = 3


@dataclass
class Rows:
    names: list[str] = field(default_factory=list)
    features: list[Floats] = field(default_factory=list)
    labels: list[NDArray[np.bool_]] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)

    def add(self, features: Features, labels: ArrayLike, weights: ArrayLike = 1) -> None:
        self.names = list(features)
        self.features.append(rows := matrix(features, self.names))
        self.labels.append(np.broadcast_to(np.asarray(labels, bool), len(rows)))
        self.weights.append(np.broadcast_to(np.asarray(weights, float), len(rows)))

    def network(self, units: int, decay: float, odds: float = 1) -> Network:
        """The mean of a few small networks, which is one wider network. `odds` corrects for too many positive rows."""
        features, labels, weights = map(np.concatenate, (self.features, self.labels, self.weights))
        # Negatives abound, so a sample of them stands for all.
        share = min(1, 30 * labels.sum() / len(labels))
        kept = (labels | (np.random.default_rng(0).random(len(labels)) < share)) & (weights > 0)
        features, labels, weights = features[kept], labels[kept], weights[kept]
        mean, spread = features.mean(0), features.std(0).clip(0.05)
        hidden, output, bias = [], [], math.log(share * odds)
        for seed in range(_SEEDS):
            learner = MLPClassifier(
                (units,),
                alpha=decay,
                batch_size=min(512, len(labels)),
                learning_rate_init=0.004,
                max_iter=40,
                random_state=seed,
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                learner.fit((features - mean) / spread, labels, sample_weight=weights / weights.mean())
            first = learner.coefs_[0] / spread[:, None]
            hidden.append(np.vstack([first, learner.intercepts_[0] - mean @ first]))
            output += (learner.coefs_[1][:, 0] / _SEEDS).tolist()
            bias += learner.intercepts_[1][0] / _SEEDS
        print(f"  {len(labels):,} rows, {labels.sum():,} positive")
        return Network(self.names, _rounded(np.hstack(hidden)), _rounded([*output, bias]))


def vocabulary_of(texts: Sequence[str], written: Sequence[str], size: int) -> list[str]:
    """The commonest words, and those that recur in the written texts. A rarer word would tell only of its topic."""
    common = Counter(word for text in texts for word in set(words_of(text)))
    own = Counter(word for text in written for word in set(words_of(re.sub(r"\{\w+\}", "", text))))
    words = {word for word, _ in common.most_common(size)} | {word for word, count in own.items() if count > 1}
    return sorted(word for word in words if word != "?" and not word[0].isdigit())


def wording(vocabulary: list[str], positive: Sequence[str], negative: Sequence[str]) -> Wording:
    blank = Wording(vocabulary, {}, 0)
    counter = CountVectorizer(analyzer=lambda text: grams_of(blank.words(text, ["speaker"])), min_df=2)
    rows, labels = (
        counter.fit_transform([*positive, *negative]),
        np.arange(len(positive) + len(negative)) < len(positive),
    )
    learner = LogisticRegression(C=0.1, class_weight="balanced", max_iter=300).fit(rows, labels)
    weights = zip(counter.get_feature_names_out().tolist(), _rounded(learner.coef_[0]), strict=True)
    return Wording(
        vocabulary, {gram: weight for gram, weight in weights if abs(weight) > 0.04}, _rounded(learner.intercept_)[0]
    )


def _rounded(values: ArrayLike) -> Any:
    return (np.rint(np.asarray(values) * _WEIGHT_STEPS) / _WEIGHT_STEPS).tolist()
