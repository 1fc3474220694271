import pytest

from tests.engine.player import Player
from tests.engine.test_stories import BUDGET, story


@pytest.fixture(params=["every turn", "first sight"])
def last_prompt(request):
    def run(*turns, policy="default"):
        player, messages = Player(BUDGET, policy), story(*turns)
        if request.param == "first sight":
            return player.send(messages)
        sent = player.play(messages)
        assert player.folds >= 3 or ... not in turns
        return sent

    return run
