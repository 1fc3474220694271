"""What a result says: whether the call worked, and the parts of it that tell."""

import re
from typing import NamedTuple

from ctxfold.policies.agents.vocabulary import built_in
from ctxfold.policies.text.json import printable, read_object
from ctxfold.policies.text.split import Span

WHOLE_CHARS = 240

_EXIT_CODE = re.compile(
    r"<?(?:return_?code|exit(?:ed with)?[_ ]?(?:code|status))[>:= ]+(-?\d+)(?:</\w+>)?", re.IGNORECASE
)
_DENIED = re.compile(r"\b(?:ok|success|succeeded): false\b|\bis_?error: true\b", re.IGNORECASE)
_ERROR_ROW = re.compile(r"^(?:E +)?[\w.]*(?:Error|Exception)\b.*|^(?:error|fatal|FAILED|panic)\b.*", re.MULTILINE)
_NO_ERROR = re.compile(r"\b(?:errors?|stderr): (?:null|false|\[\]|(?=[,}]))")
_PAYLOAD = re.compile(r"<(output|content|result|file)>\n?(.*?)</\1>", re.DOTALL)
_HEAD_CHARS = 160
_ROW_CHARS = 160
_SCANNED_CHARS = 20_000
# A key of unpacked JSON, or a word that may be an id.
_WORD = re.compile(r"(?<=[{ ])(\w+): |([\w/~.#][\w./@:+-]{3,199})", re.ASCII)
_ID = re.compile(r"(?=.*\d)(?:.*[A-Za-z_]|\d{4}-\d\d-\d\d$|\d{6})|[A-Z]{5,}$|.*\w/\w|.*\w@\w")
_ROW_NUMBER = re.compile(r"(?<=[a-z]):\d+:")  # as grep puts it after a path
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT")


def has_failed(text: str) -> bool:
    """`text` is unpacked."""
    if code := _exit_code(text):
        return code[1] != "0"
    head = _NO_ERROR.sub("", text[:_HEAD_CHARS]).strip().partition("\n")[0]
    is_traceback = "Traceback (most recent" in text[-_SCANNED_CHARS:]
    return bool(
        is_traceback or _DENIED.search(head) or re.search(built_in()["failure"], _without_paths(head), re.IGNORECASE)
    )


def has_succeeded(text: str) -> bool:
    """Only on evidence: an answer that is not understood may be a refusal."""
    said = payload(text).strip()
    is_confirmed = (
        not said or _exit_code(text) or re.search(built_in()["success"], text[: 3 * _HEAD_CHARS], re.IGNORECASE)
    )
    return bool(is_confirmed) and not has_failed(text)


def payload(result: str) -> str:
    """A result without what its client wrapped around it."""
    texts = (
        [value for value in read_object(result.encode()).values() if isinstance(value, str)]
        if result[:1] == "{"
        else []
    )
    if texts:
        return printable(max(texts, key=len))
    if "</" in result and (found := _PAYLOAD.search(result, 0, 10 * _SCANNED_CHARS)) and found.start() < _HEAD_CHARS:
        return found[2]
    first, _, rest = result.partition("\n")
    return rest if re.fullmatch(r"\w+:|\[.*\] \w+:", first.strip()) else result


def is_record(text: str) -> bool:
    """JSON that is data, and not a wrapper around a program's output."""
    return text.startswith(("{", "[")) and "\n" not in text[:2000] and text.rstrip().endswith(("}", "]"))


def telling_spans(text: str, *, is_read: bool) -> list[Span]:
    """The exit code, and the error's last line or else the last line."""
    code, failed = _exit_code(text), has_failed(text)
    spans = [code.span()] if code and (failed or not is_read) else []
    if is_record(text):
        statuses = {text[start:end]: (start, end) for start, end in reversed(status_spans(text))}
        return sorted({*spans, *sorted(statuses.values())[:4]})
    errors = list(_ERROR_ROW.finditer(text, max(0, len(text) - _SCANNED_CHARS))) if failed or not is_read else []
    rows = (
        [row for row in map(str.strip, payload(text).rstrip("}\n").split("\n")) if row] if failed or not is_read else []
    )
    if errors:
        spans.append((errors[-1].start(), min(errors[-1].end(), errors[-1].start() + _ROW_CHARS)))
    elif rows:
        row = rows[0] if failed and not code else rows[-1]
        spans.append((start := text.rfind(row), start + min(len(row), _ROW_CHARS)))
    return sorted(set(spans))


def status_spans(text: str) -> list[Span]:
    keys = "|".join(built_in()["status_keys"])
    return [
        found.span()
        for found in re.finditer(rf"(?<=[{{ ])(?:\w+_)?(?:{keys}): [^,{{}}\[\]\n]{{1,80}}", text[:_SCANNED_CHARS])
    ]


class Identifier(NamedTuple):
    value: str
    key: str  # under which it stands
    start: int


def identifiers(text: str) -> list[Identifier]:
    found: dict[str, Identifier] = {}
    key = ""
    for word in _WORD.finditer(text, 0, _SCANNED_CHARS):
        value = word[1] or _ROW_NUMBER.split(word[2])[0].rstrip(".:-")
        if _ID.match(value) and not _TIMESTAMP.match(value) and not (word[1] and len(value) < 10):
            found.setdefault(value, Identifier(value, "" if word[1] else key, word.start()))
        key = word[1] or key
    return list(found.values())


def _exit_code(text: str) -> re.Match[str] | None:
    return _EXIT_CODE.search(text, 0, _HEAD_CHARS) or _EXIT_CODE.search(text, max(0, len(text) - _HEAD_CHARS))


def _without_paths(text: str) -> str:
    return re.sub(r"\S*[/\\]\S*|\S+\.\w{1,4}\b", "", text)
