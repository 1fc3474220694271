"""python -m fitting FOLDER [SUITE ...]: fits the weights on the cases in FOLDER/SUITE.jsonl.xz."""

import argparse
import random
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.ranking.model import Model, Network
from ctxfold.policies.ranking.query import clauses
from ctxfold.policies.text.terms import CJK
from fitting import samples
from fitting.cases import Case, between_two_people, filled, half_of, in_third_person, read_cases, written
from fitting.learning import Rows, vocabulary_of, wording

SUITES = ("chat", "service", "projects", "tools", "shell")
WEIGHTS = Path(__file__).parents[1] / "policies" / "weights.json"

_COMMON_WORDS = 300
_SENTENCES_PER_CASE = 150
_FILLINGS = 6
_ASKING_ODDS = 0.15  # every question is asked in several frames, and most recorded turns are left out


def fit(cases: list[Case]) -> Model:
    rng = random.Random(0)
    talks = [case for case in cases if any(probe.ask for probe in case.probes)]
    everyone = [*cases, *(between_two_people(case, rng) for case in talks if len(case.probes) == 1)]
    histories = [case.history() for case in everyone]
    # Each case is scored by wordings that were fitted without its half of the texts.
    halves = [_wordings(everyone, histories, 1 - half, rng) for half in (0, 1)]
    chats = [
        (case, history)
        for case, history in zip(everyone, histories, strict=True)
        if not any(m.is_result for m in history.messages)
    ]
    asked = [samples.messages_asked(case, history, rng) for case, history in chats]
    networks, sentences, passages, later, names_now, names_later = {}, Rows(), Rows(), Rows(), Rows(), Rows()

    print("Which sentences ask for something folded")
    for (case, history), messages in zip(chats, asked, strict=True):
        for each in messages:
            samples.add_sentences(
                sentences, each, samples.search_for(each, history, halves[half_of(case.id)], rng), rng
            )
    networks["asks"] = sentences.network(units=6, decay=0.5, odds=_ASKING_ODDS)

    print("Which passages answer them")
    for (case, history), messages in zip(chats, asked, strict=True):
        model = replace(halves[half_of(case.id)], **networks)
        for each in messages:
            if each.needs:
                samples.add_passages(passages, each, samples.search_for(each, history, model, rng), history)
    networks["answers"] = passages.network(units=10, decay=0.5)

    print("Which passages are needed later")
    for case, _ in chats:
        for _ in range(4 if case.suite != "two people" else 0):
            samples.add_later_passages(later, case, halves[half_of(case.id)], rng)
    networks["passage_later"] = later.network(units=8, decay=0.5)

    print("Which names are used again")
    for case, history in zip(cases, histories, strict=False):
        samples.add_names(names_now, names_later, case, history, halves[0], rng)
    networks |= {
        "name_now": names_now.network(units=8, decay=0.5),
        "name_later": names_later.network(units=8, decay=0.5),
    }
    return replace(_wordings(everyone, histories, None, rng), **networks)


def _wordings(cases: list[Case], histories: list[History], half: int | None, rng: random.Random) -> Model:
    """A model that has its two wordings, and as yet no networks."""
    typed, replied, questions = [], [], []
    for case, history in zip(cases, histories, strict=True):
        if half not in (None, half_of(case.id)) or case.suite == "two people":
            continue
        for role, chosen, count in (
            ("user", typed, _SENTENCES_PER_CASE),
            ("assistant", replied, _SENTENCES_PER_CASE // 5),
        ):
            texts = [m.text for m in history.messages if m.role == role and len(m.text) < 600]
            said = [sentence for text in texts for sentence in clauses(text)]
            chosen += rng.sample(said, min(len(said), count * max(1, len(said) // 600)))
        questions += [s for probe in case.probes if probe.ask for s in clauses(probe.ask)][:4]

    def fillings(name: str) -> list[str]:
        topics = {
            is_cjk: [text for text in typed if bool(CJK.search(text)) == is_cjk] or ["that"] for is_cjk in (False, True)
        }
        lines = written(name, half) * _FILLINGS
        return [filled(line, rng.choice(topics[bool(CJK.search(line))]), "speaker", rng) for line in lines]

    def also_bare(texts: list[str]) -> list[str]:
        return [text.rstrip("?？") if rng.random() < 0.4 else text for text in texts]

    asking = [*fillings("refers_back"), *questions * 3, *(in_third_person(text, "speaker") for text in questions)]
    alone, lasting = fillings("stands_alone"), [*written("lasting", half), *written("promises", half)]
    own = [line for name in ("refers_back", "stands_alone", "lasting", "promises") for line in written(name, half)]
    vocabulary, nothing = vocabulary_of(typed, own, _COMMON_WORDS), Network([], [], [])
    refers_back = wording(vocabulary, also_bare(asking), also_bare([*typed, *alone * 2]))
    return Model(refers_back, wording(vocabulary, lasting * 2, [*typed, *replied, *alone]), *[nothing] * 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--output", type=Path, default=WEIGHTS)
    options = parser.parse_args()
    model = fit([case for suite in options.suites for case in read_cases(options.folder, suite)])
    options.output.write_bytes(msgspec.json.encode(model) + b"\n")


if __name__ == "__main__":
    main()
