import json
import lzma
import random

import msgspec

from ctxfold.policies.ranking.model import Model, fitted
from fitting.__main__ import fit
from fitting.cases import read_cases
from tests.support.talk import assistant, small_talk, system, user


def case(number):
    pet, place = random.Random(number).choice(["beagle", "parrot", "gecko"]), f"Otter Creek{'s' * number}"
    said = f"We adopted a {pet} from the shelter last spring."
    messages = [system(), user(said), assistant(f"Take it to {place}."), *small_talk(30, seed=number)]
    messages += [user("Where to walk?"), assistant(f"{place} again, not Mabry Mill.")]
    messages[6] = assistant("Mabry Mill is nearby.")
    probes = [{"at": len(messages), "ask": f"Where did we get the {pet}?", "needs": [said]}]
    return {
        "id": f"case-{number}",
        "messages": messages,
        "probes": [*probes, {"at": len(messages) - 1, "needs": [place]}],
    }


def test_fitting_a_folder_of_cases_gives_weights_that_the_engine_can_use(tmp_path):
    (tmp_path / "own.jsonl.xz").write_bytes(lzma.compress("\n".join(json.dumps(case(n)) for n in range(9)).encode()))
    cases = read_cases(tmp_path, "own")
    assert len(cases) == 6
    model = msgspec.json.decode(msgspec.json.encode(fit(cases)), type=Model)
    for name in ("asks", "answers", "passage_later", "name_now", "name_later"):
        assert getattr(model, name).features == getattr(fitted(), name).features, "the shipped weights are out of date"
    assert model.refers_back.score("What did I say about the kiln?") > model.refers_back.score("How are kilns made?")
