"""The quick ways of reading text agree with the plain ones."""

import dataclasses
import json
import random

import pytest
import tiktoken

from ctxfold.policies.formats.chat.message import read_any_message, read_message
from ctxfold.policies.text.lexicon import _compiled, lexicon, plain
from ctxfold.policies.text.names import names_in
from ctxfold.policies.text.scanning import has_more_values
from ctxfold.policies.text.split import paragraphs
from ctxfold.policies.text.tokens import BUNDLED_ENCODING, counter
from ctxfold.storage import texts as logged_texts
from tests.support.talk import small_talk

PIECES = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "a",
    "Zb",
    "'s",
    "'LL",
    "1",
    "2345",
    ".",
    "!?",
    "中",
    "文。",
    "é",
    "😀",
    "\xa0",
    "²",
]
SAID = [
    "好的\n",
    "OK, got it!",
    "Black, not",
    "I’m afraid we can’t.",
    "Summarise this:\n",
    "Ｉ ａｍ ｈｅｒｅ",
    "Back to turn 3?",
]


def test_tokens_are_counted_as_tiktoken_counts_them():
    rng, encode = random.Random(0), tiktoken.get_encoding(BUNDLED_ENCODING).encode_ordinary
    texts = ["".join(rng.choices(PIECES, k=rng.randrange(14))) for _ in range(3000)]
    texts += [message["content"] for language in ("en", "zh") for message in small_talk(10, language)]
    assert list(map(counter(BUNDLED_ENCODING), texts)) == [len(encode(text)) for text in texts]


def test_half_an_emoji_is_counted():
    assert counter(BUNDLED_ENCODING)("cut \ud83d") == 2


def test_a_plain_message_reads_as_any_other_does():
    rng, pieces = random.Random(0), [*PIECES, "<think>", "</think>", "<ctxfold-note>", "\n[turn 2 user] ", "\ud83d"]
    for _ in range(2000):
        message = {"role": rng.choice(["user", "assistant", "system"])}
        message["content"] = "".join(rng.choices(pieces, k=rng.randrange(6)))
        message |= rng.choice([{}, {}, {}, {"name": "Ann"}, {"refusal": None}])
        raw = json.dumps(message, sort_keys=rng.random() < 0.5).encode()
        quick, general = (read(raw, counter(BUNDLED_ENCODING)) for read in (read_message, read_any_message))
        assert dataclasses.astuple(quick) == dataclasses.astuple(general)


def test_paragraphs_hold_all_the_text_and_no_space_at_their_ends():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices(PIECES, k=rng.randrange(40)))
        found = [text[start:end] for start, end in paragraphs(text, 8, 12)]
        assert all(0 < len(each) <= 12 and each == each.strip() for each in found)
        assert "".join("".join(found).split()) == "".join(text.split())


def test_every_cue_is_found_where_pythons_engine_finds_it():
    texts = SAID + [message["content"] for language in ("en", "zh") for message in small_talk(5, language)]
    for cue, pattern in lexicon()._cue_patterns.items():
        expected = [bool(_compiled(pattern).search(plain(text))) for text in texts]
        assert [lexicon().has(cue, text) for text in texts] == expected, cue


@pytest.mark.parametrize("name", ["Mabry Mill", "save_new", "__a_b", "getRows", "MatrixSymbol", "ZX-4471", "1,450"])
def test_a_name_is_found_whatever_plain_text_stands_around_it(name):
    rng, words = random.Random(name), ["the", "It", "a", "7", "中文", "(", "don't", "x_", "\n", "“", "é"]
    for _ in range(200):
        before, after = (" , ".join(rng.choices(words, k=rng.randrange(5))) for _ in range(2))
        assert [found[0] for found in names_in(f"{before} ; {name} ; {after}")] == [name]


def test_a_quoted_title_is_a_name():
    assert [found[0] for found in names_in("我在读《三体》和「活着」。")] == ["三体", "活着"]


def test_commas_inside_strings_are_no_values():
    assert not has_more_values(b'["%s"]' % (b"a, " * 1000), 100)
    assert has_more_values(b"[%s0]" % (b"1," * 1000), 100)


def test_the_densest_json_is_counted_exactly():
    raw = b"[%s[]]" % (b"[]," * 1000)
    assert (has_more_values(raw, 2001), has_more_values(raw, 2002)) == (True, False)


def test_a_long_text_is_indexed_in_blocks_that_cut_no_word(monkeypatch):
    sizes, fold = [], logged_texts.folded
    monkeypatch.setattr(logged_texts, "folded", lambda text: sizes.append(len(text)) or fold(text))
    ids = [f"px{number}" for number in range(40_000)]
    assert logged_texts.words_in(" ".join(ids) + "已发货。" * 40_000) == {*ids, "已", "发", "货", "已发", "发货"}
    assert max(sizes) <= 100_000
