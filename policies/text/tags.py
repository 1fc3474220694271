"""Text that could pass for the tag of a memory or a note."""

import re
from unicodedata import normalize

_NAME = "ctxfold"
_OPENERS = "<＜﹤‹〈〈⟨⧼❬❮❰˂ᐸ≺"
# Anything that is no letter, and the Hangul fillers, which are letters but show nothing.
_GAP = rf"(?:[^\w{_OPENERS}>]|[\u115f\u1160\u3164\uffa0])*+"
# A letter of any other alphabet, or in any other style, may look like the one that is due.
_OTHER_LETTERS = r"\u00aa-\u2dff\ua640-\uabff\uff21-\uff5a\U0001d400-\U0001d7ff"
_TAG = re.compile(f"[{_OPENERS}](?=" + "".join(f"{_GAP}([{letter}{_OTHER_LETTERS}])" for letter in _NAME) + ")", re.I)
_UNFINISHED = re.compile(rf"[{_OPENERS}](?=[^{_OPENERS}>]{{0,30}}\Z)")
_LEAST_ALIKE = 2  # so that a tag in Russian is left alone


def holds_tag(text: str) -> bool:
    return ("<" in text or not text.isascii()) and any(map(_is_alike, _TAG.finditer(text)))


def without_tags(text: str) -> str:
    if "<" not in text and text.isascii():
        return text
    return _TAG.sub(lambda found: "&lt;" if _is_alike(found) else found[0], text)


def without_tags_or_their_start(text: str) -> str:
    """For a part of a message, where the next part may hold the rest of a tag."""
    return _UNFINISHED.sub("&lt;", without_tags(text))


def _is_alike(found: re.Match[str]) -> bool:
    letters = (normalize("NFKD", letter)[0].lower() for letter in found.groups())
    return sum(letter == due for letter, due in zip(letters, _NAME, strict=True)) >= _LEAST_ALIKE
