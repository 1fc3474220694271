"""Loading the bundled data ahead of the first request."""

from ctxfold.policies.ranking.model import fitted
from ctxfold.policies.settings.policy import preset
from ctxfold.policies.text.embedding import bundled
from ctxfold.policies.text.lexicon import scan
from ctxfold.policies.text.terms import terms
from ctxfold.policies.text.tokens import counter


def warm_up() -> None:
    sample = "My order 12345 should arrive by 18:00. 我的订单明天送到。"
    counter(preset("default").budget.encoding)(sample)
    bundled().embed([sample])
    terms(sample)
    scan(sample)
    fitted()
