"""Names, figures and code names: the words that a reply can only have from its source."""

import re
from collections.abc import Iterator
from zlib import crc32

_NAME_OR_PLAIN_TEXT = re.compile(
    r"""(
        \b(?:
          [A-Z][a-z]+(?:[ ][A-Z][a-z]+)+                # Mabry Mill
          | _*[A-Za-z][A-Za-z\d]*(?:_+[A-Za-z\d]+)+_*   # save_new, MAX_SIZE
          | [A-Za-z][a-z\d]+(?:[A-Z][a-z\d]*)+          # MatrixSymbol, getRows
          | [A-Z]+-?\d[A-Z\d-]{2,}                      # ZX-4471
          | \d[\d,.:]{2,}\d                             # 1,450
        )(?!\w)
        | (?<=[《「“])[^\s》」”]{2,16}(?=[》」”])
      )
      # Anything else, and all up to the next word that could be a name: far quicker than trying each position.
      | (?:\w++|[^《「“])(?:[^A-Z\d_《「“]*(?<![a-z]))?""",
    re.VERBOSE | re.ASCII,
)
_LONGEST = 60


def names_in(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _NAME_OR_PLAIN_TEXT.finditer(text) if found[1] and len(found[0]) <= _LONGEST)


def name_code(name: str) -> int:
    return crc32(name.encode())


def name_codes(text: str) -> list[int]:
    return [name_code(found[0]) for found in names_in(text)]
