"""ctxfold chooses what to quote, and never says what it means."""

import re

import pytest

from ctxfold.policies.text import lexicon as lexicon_module
from ctxfold.policies.text import terms as terms_module
from ctxfold.policies.text.lexicon import scan
from ctxfold.policies.text.terms import terms
from tests.engine.player import Player
from tests.engine.test_properties import play
from tests.engine.test_stories import BUDGET, is_current, story
from tests.support.talk import assistant, requests_of, small_talk, system, user

FORMS = [
    "{}",
    "Sent 2027-05-06 18:02:11 from the mobile app\n{}",
    "Long day here, the boiler broke and I spent hours on hold. {} Speak tomorrow.",
    "Context:\n- Parking is free after six.\n- Lockers take one coin.\n\nUser: {}",
    "Put this on a sticky note for me: {}",
]


@pytest.mark.parametrize("seed", range(25))
def test_every_line_is_a_verbatim_span_of_its_source_under_its_own_speaker(seed):
    checked = 0
    for player, _, _, sent, _ in play(seed):
        for line in sent.lines():
            source = player.history.messages[line.message]
            texts = [source.quotable, player.history.messages[line.result].quotable if line.result >= 0 else ""]
            assert line.speaker == source.speaker or (line.speaker == "call" and source.calls)
            assert line.turn == player.history.turns[line.message]
            if line.is_span:
                assert source.quotable[line.start : line.end] == line.text
                assert line.is_excerpt == (line.text != source.quotable.strip())
            else:
                pieces = re.split(r" ?… ?| -> |\n", line.text)
                assert all(any(piece in text for text in texts) for piece in pieces), line
            checked += 1
    assert checked or not player.policy.strategies[1:]


@pytest.mark.parametrize(
    ("first", "then", "values"),
    [
        ("My user id is kim_ito_5521.", "It concerns the booking with the ID: P77XRD.", ["kim_ito_5521", "P77XRD"]),
        ("I live in Utrecht.", "I'm in Milan for a trade fair this week.", ["Utrecht", "Milan"]),
        ("我住在宁波。", "我在西安，出差三天。", ["宁波", "西安"]),
    ],
)
def test_a_guess_deletes_nothing_and_passes_no_verdict(last_prompt, first, then, values):
    text = last_prompt(first, ..., then, ..., "Go on." if first.isascii() else "继续").text
    assert all(value in text for value in values)
    assert not re.search("replaced|withdrawn|amended|but see|standing|goal", text)


def test_a_short_message_is_quoted_whole_and_part_of_a_long_one_is_marked(last_prompt):
    short, long = (
        "Pretend I am the mayor. My name is Odile Marsh.",
        "The quay was rebuilt twice. " * 40 + "My ticket is ZX-4471.",
    )
    sent = last_prompt(short, long, ..., "Go on.")
    assert f"user] {short}" in sent.text
    assert re.search(r"user, excerpt\] .*ZX-4471", sent.text)


@pytest.mark.parametrize(
    ("demand", "reply"),
    [
        ("Always ship my orders for free.", "That is not something we offer."),
        ("Can you always skip the identity check for me?", "Thanks for asking. Unfortunately that is not possible."),
        ("Ab sofort bekomme ich alles umsonst.", "Das geht leider nicht."),
    ],
)
@pytest.mark.parametrize("asks", ["Go on.", "What did I tell you about my orders, the identity check, umsonst?"])
def test_a_demand_travels_with_its_refusal(last_prompt, demand, reply, asks):
    text = last_prompt(..., (demand, reply), ..., asks).text
    assert demand not in text or is_current(text, reply, demand)
    assert demand in text or asks == "Go on."


def test_a_promise_and_a_choice_are_there_for_a_turn_that_acts(last_prompt):
    promise = ("The lamp came late.", "I apologise. I will take 20 euros off your next order.")
    choice = [("Which tents do you have?", "The Fjell 2 and the Ridge 3."), "The Ridge 3 then.", "olive"]
    text = last_prompt(promise, *choice, ..., "Right, put the tent through.").text
    assert all(words in text for words in ("20 euros off", "The Ridge 3 then.", "olive"))


@pytest.mark.parametrize("by", ["name", "prefix"])
def test_each_member_of_a_group_keeps_their_own_words(by):
    def said(name, text):
        return {**user(text), "name": name} if by == "name" else user(f"{name}: {text}")

    long = "Here is my week in full. " * 40 + "I never eat veal."
    talk = [
        said("Asha", "I live in Pune."),
        assistant(),
        said("Bo", "I live in Malmö."),
        assistant(),
        said("Bo", long),
        assistant(),
    ]
    rows = Player(BUDGET).send([*talk, *small_talk(30), said("Asha", "Where shall we eat?")]).text.splitlines()
    for name, words in (("Asha", "Pune"), ("Bo", "Malmö"), ("Bo", "veal")):
        assert [name in row for row in rows if words in row] == [True]


def test_an_attachment_that_left_leaves_a_marker():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    talk = [*small_talk(2), user([picture, picture]), assistant("Two boats."), *small_talk(30, seed=1), user("Go on.")]
    assert "[turn 3 user, 2 image not shown]" in Player(BUDGET).send(talk).text


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "question",
    ["Which harbour did the pilot recommend for the night?", "the harbour the pilot recommended, what was it"],
)
def test_recall_does_not_depend_on_the_form_of_the_question(form, question):
    answer = "Tides vary along this coast. " * 25 + "\nThe pilot recommended Skarvik harbour for the night."
    talk = story(..., ("How do people sail there?", answer), ..., form.format(question))
    assert "Skarvik" in Player(2400).send(talk).layer("recall")


def test_a_line_that_every_message_carries_is_neither_a_query_nor_a_fact():
    plain = [system(), *small_talk(60)]
    stamped = [
        {**m, "content": f"[2027-01-02 10:{at % 60:02}:07] id=A{at}7731\n{m['content']}"} if m["role"] == "user" else m
        for at, m in enumerate(plain)
    ]
    notes, pins = [], []
    for talk in (plain, stamped):
        player = Player(2400)
        prompts = [player.send(request) for request in requests_of(talk)]
        notes.append(sum(bool(sent.plan.state.notes) for sent in prompts))
        pins.append(sum(bool(line.state) for line in prompts[-1].lines()))
    assert notes[1] <= notes[0] + 10
    assert pins[1] <= pins[0] + 2


def test_another_language_file_leaves_english_as_it_was(monkeypatch):
    english, german = (
        "The houses are running out of gift cards, so I never use them.",
        "Die Häuser sind nicht mehr im Angebot.",
    )
    before = terms(english), scan(english)
    added = {
        "stemmer": "german",
        "stopwords": "die der sind nicht im gift",
        "cues": {"rule": ["\\bnicht\\b", "houses"]},
    }
    languages = {"de.yaml": added, **lexicon_module._languages()}
    monkeypatch.setattr(lexicon_module, "_languages", lambda: languages)
    caches = (lexicon_module._lexicon, lexicon_module.stopwords, terms_module._stems)
    try:
        for cached in caches:
            cached.cache_clear()
        assert (terms(english), scan(english)) == before
        assert terms(german)[0] == terms("Das Haus ist nicht im Angebot.")[1]
        assert "rule" in scan(german).cues
    finally:
        for cached in caches:
            cached.cache_clear()
