"""Loading the bundled data ahead of the first request."""

from policies.memory.question import read_question
from policies.policy import preset
from policies.text.embedding import embed
from policies.text.lexicon import lexicon
from policies.text.terms import terms
from policies.tokens import counter


def warm_up() -> None:
    sample = "My order 12345 should arrive by 18:00. 我的订单明天送到。"
    counter(preset("default").budget.encoding)(sample)
    embed([sample])
    terms(sample)
    lexicon().scan(sample)
    read_question(sample)
