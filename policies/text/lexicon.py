"""The patterns in policies/language, compiled."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple

import re2
import yaml

from ctxfold.policies.caching import lazy

# Each character maps to one character, so offsets in the plain form hold in the original.
_PLAIN = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | {"’": "'", "\u3000": " ", "\xa0": " "}
_NOT_PLAIN = re.compile(f"[{''.join(_PLAIN)}]")
_COMMON, _DEFAULT = "common.yaml", "en.yaml"
_SAMPLE_CHARS = 1000
_WORD = re.compile(r"[^\W\d_]+")
_FLAGS = re.IGNORECASE | re.ASCII


class Value(NamedTuple):
    kind: str  # a kind of value, or the name of a field
    text: str
    start: int


class Scan(NamedTuple):
    cues: frozenset[str]
    values: tuple[Value, ...]
    fields: tuple[Value, ...]
    key: str


def plain(text: str) -> str:
    return text if text.isascii() else _NOT_PLAIN.sub(lambda found: _PLAIN[found[0]], text)


def capture(kind: str, found: re.Match[str], original: str) -> Value:
    start, end = found.span(found.lastindex or 0)
    return Value(kind, original[start:end].rstrip(" .。"), start)


class Lexicon:
    """RE2 says which patterns match, skipping those whose words are absent; Python's engine then finds the spans."""

    def __init__(self, languages: list[dict[str, Any]]) -> None:
        self._languages = languages
        self.single_fields = {name for name, field in self._entries("fields") if field.get("single")}
        self.field_names = list(dict.fromkeys(name for name, _ in self._entries("fields")))
        self.separators = self._words("separators")
        self.abbreviations = frozenset(word for language in languages for word in language.get("abbreviations", ()))
        self._numerals: dict[str, int] = dict(self._entries("numerals"))

    def has(self, cue: str, text: str) -> bool:
        line = plain(text).removesuffix("\n")  # unlike Python's, RE2's $ does not match in front of one
        return cue in self._cue_patterns and _filter_of(self._cue_patterns[cue]).Match(line) is not None

    def without(self, cue: str, text: str) -> str:
        return _compiled(self._cue_patterns[cue]).sub(" ", plain(text)) if cue in self._cue_patterns else text

    def scan(self, sentence: str) -> Scan:
        text = plain(sentence)
        cues, key = set(), ""
        found: dict[str, list[Value]] = {"values": [], "fields": []}
        for hit in sorted(self._filter.Match(text) or ()):
            section, name, pattern = self._rules[hit]
            if section == "cues":
                cues.add(name)
            elif section == "keys":
                key = match[1].lower() if (match := _compiled(pattern).search(text)) else key
            else:
                for match in _compiled(pattern).finditer(text):
                    _add_unless_overlapping(found[section], capture(name, match, sentence))
        return Scan(_shared(frozenset(cues)), tuple(found["values"]), tuple(found["fields"]), key)

    def turn_named(self, text: str) -> int | None:
        """The turn that "what I said in turn 3" points at."""
        cue = "turn_reference"
        if not (self.has(cue, text) and (found := _compiled(self._cue_patterns[cue]).search(plain(text)))):
            return None
        word = found[found.lastindex or 0].lower()
        if word.isdigit():
            return int(word[:9])
        number = 0
        for digit in [self._numerals[word]] if word in self._numerals else map(self._numerals.__getitem__, word):
            number = (number or 1) * 10 if digit == 10 else number + digit
        return number

    @lazy
    def _rules(self) -> list[tuple[str, str, str]]:
        """Section, name and pattern, with the kinds of value in their order of precedence."""
        grouped: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for language in self._languages:
            sections = {
                "cues": language.get("cues", {}),
                "values": language.get("values", {}),
                "fields": {name: field["patterns"] for name, field in language.get("fields", {}).items()},
                "keys": {"": language.get("keys", [])},
            }
            for section, entries in sections.items():
                for name, patterns in entries.items():
                    grouped[section, name] += [_expanded(p, language.get("macros", {})) for p in patterns]
        return [(section, name, pattern) for (section, name), patterns in grouped.items() for pattern in patterns]

    @lazy
    def _filter(self) -> Any:
        return _filter_of(*(pattern for _, _, pattern in self._rules))

    @lazy
    def _cue_patterns(self) -> dict[str, str]:
        grouped = groupby((rule for rule in self._rules if rule[0] == "cues"), key=lambda rule: rule[1])
        return {name: "|".join(rule[2] for rule in rules) for name, rules in grouped}

    def _entries(self, section: str) -> Iterator[tuple[str, Any]]:
        for language in self._languages:
            yield from language.get(section, {}).items()

    def _words(self, section: str) -> list[str]:
        return [word for language in self._languages for word in language.get(section, "").split()]


@cache
def _languages() -> dict[str, dict[str, Any]]:
    sources = sorted((files("ctxfold.policies") / "language").iterdir(), key=lambda f: (f.name != _COMMON, f.name))
    return {f.name: yaml.load(f.read_bytes(), yaml.CSafeLoader) for f in sources if f.name.endswith(".yaml")}


@cache
def _lexicon(language: str) -> Lexicon:
    """English shares its patterns with the languages that have their own script. Each of the others stands alone."""
    every = _languages()
    names = [name for name in every if name == _DEFAULT or "stopwords" not in every[name]]
    return Lexicon([every[name] for name in (names if language == _DEFAULT else (_COMMON, language))])


def lexicon(text: str = "") -> Lexicon:
    """The patterns for the language of `text`."""
    return _lexicon(language_of(text))


@cache
def stopwords() -> dict[str, frozenset[str]]:
    """By language, English first."""
    having = sorted((name for name, keys in _languages().items() if "stopwords" in keys), key=_DEFAULT.__ne__)
    return {name: frozenset(_languages()[name]["stopwords"].split()) for name in having}


def stemmer_name(language: str) -> str:
    return str(_languages()[language].get("stemmer", ""))


def language_of(text: str) -> str:
    """Another language than English takes two of its own stopwords, and more than the text has of English ones."""
    if len(stopwords()) == 1:
        return _DEFAULT
    words = set(_WORD.findall(text[:_SAMPLE_CHARS].lower()))
    counts = {name: len(words & listed) for name, listed in stopwords().items()}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > 1 else _DEFAULT


def builtin_field_names() -> list[str]:
    return lexicon().field_names


@cache
def _filter_of(*patterns: str) -> Any:
    """Its `Match` gives the numbers of the patterns that occur in a text, or None."""
    options = re2.Options()
    options.case_sensitive = False
    options.max_mem = 1 << 19
    options.log_errors = False  # a full automaton only makes RE2 take its slower path
    found = re2.Filter()
    for pattern in patterns:
        found.Add(pattern, options)
    found.Compile()
    return found


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, _FLAGS)


@lru_cache(maxsize=2048)
def _shared(cues: frozenset[str]) -> frozenset[str]:
    """Most sentences have one of a few sets of cues, and a set takes more memory than the sentence."""
    return cues


def _expanded(pattern: str, macros: dict[str, str]) -> str:
    return re.sub(r"\{([a-z]+)\}", lambda found: macros[found[1]], pattern)


def _add_unless_overlapping(values: list[Value], new: Value) -> None:
    end = new.start + len(new.text)
    if new.text and not any(value.start < end and new.start < value.start + len(value.text) for value in values):
        values.append(new)


def has_cue(cue: str, text: str) -> bool:
    return lexicon(text).has(cue, text)


def without_cue(cue: str, text: str) -> str:
    return lexicon(text).without(cue, text)


def scan(sentence: str) -> Scan:
    return lexicon(sentence).scan(sentence)
