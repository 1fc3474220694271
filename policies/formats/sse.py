"""Server-sent events, read from chunks that may end anywhere."""

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any


class EventReader:
    """Works on bytes, so a chunk that ends inside a character does no harm."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False
        self._opening_mark = BOM_UTF8  # only the first line may have one

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        *lines, last = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]]).removeprefix(self._opening_mark)
            self._unfinished, self._opening_mark = [], b""
        self._unfinished.append(last)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events

    def close(self) -> list[bytes]:
        """The last event, for servers that end without a blank line."""
        return self.feed(b"\n\n\n")


class EventAssembler(ABC):
    """Builds the reply that a stream would have been without streaming."""

    def __init__(self) -> None:
        self._reader = EventReader()
        self._done = False

    def feed(self, chunk: bytes) -> None:
        self._take(self._reader.feed(chunk))

    def close(self) -> bool:
        """Whether the upstream said that it had finished, or why it could not."""
        self._take(self._reader.close())
        return self._done

    @abstractmethod
    def completion(self) -> dict[str, Any]: ...

    @abstractmethod
    def _take(self, events: list[bytes]) -> None: ...
