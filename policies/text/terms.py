"""Search terms: stems for spaced scripts and character pairs for CJK, each as a stable 32-bit number."""

import re
import unicodedata
from functools import cache
from operator import add
from threading import Lock
from zlib import crc32

import Stemmer

from ctxfold.policies.text.lexicon import language_of, lexicon, stemmer_name, stopwords

CJK = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")

# Indic vowel signs are no letters to `re`, and would split every word.
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0966-\u0dff])+")
_SPACED = bytes(code if chr(code).isalnum() else 32 for code in range(128)).lower().ljust(256)
_TYPOGRAPHIC = re.compile("[\\u2010-\\u2015\\u2018-\\u201f\\u2026]")  # without these, most English is ASCII
_CACHED_WORDS = 60_000
_LONGEST_WORD = 64


class _Stems(dict[bytes, int]):
    """A word's term, or 0 for a stopword."""

    def __init__(self, language: str) -> None:
        self._stopwords, name = stopwords()[language], stemmer_name(language)
        self._stem = Stemmer.Stemmer(name, 0).stemWord if name else str
        self._stemming = Lock()  # a stemmer holds the word that it is working on

    def __missing__(self, word: bytes) -> int:
        if len(word) > _LONGEST_WORD:
            return crc32(word)
        if len(self) > _CACHED_WORDS:
            self.clear()
        text = word.decode()
        with self._stemming:
            term = self[word] = 0 if text in self._stopwords else crc32(self._stem(text).encode())
        return term


def terms(text: str) -> list[int]:
    stems = _stems(language_of(text))
    text = text if text.isascii() else _TYPOGRAPHIC.sub(" ", text)
    if text.isascii():
        return list(filter(None, map(stems.__getitem__, text.encode().translate(_SPACED).split())))
    text = unicodedata.normalize("NFKC", text).lower()
    found: list[int] = []
    if runs := CJK.findall(text):
        text = CJK.sub(" ", text)
        for run in _separators().sub(" ", " ".join(runs)).split():
            found += map(crc32, map(str.encode, map(add, run, run[1:]) if len(run) > 1 else run))
    return found + list(filter(None, map(stems.__getitem__, map(str.encode, _WORD.findall(text)))))


@cache
def _stems(language: str) -> _Stems:
    return _Stems(language)


@cache
def _separators() -> re.Pattern[str]:
    return re.compile("|".join(sorted(lexicon().separators, key=len, reverse=True)))
