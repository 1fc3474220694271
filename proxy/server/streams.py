"""The copy of a stream that the log gets. While bytes are relayed, it only looks out for the start and the end."""

from typing import Any

from ctxfold.policies.formats.format import Format

_UNREAD_BYTES = 1 << 17  # a longer stream is assembled as it goes, so that its copy stays small
_OVERLAP_BYTES = 40  # more than the longest sign of an event


class StreamCopy:
    def __init__(self, format: Format) -> None:
        self._format, self._assembler = format, format.stream_assembler()
        self._unread = bytearray()
        self._tail = b"\n\n"
        self._is_ending = False
        self.has_output = False
        self.has_ended = False  # the last event is whole

    @property
    def is_between_events(self) -> bool:
        return self._tail.endswith((b"\n\n", b"\r\n\r\n"))

    def add(self, chunk: bytes) -> None:
        window = self._tail + chunk
        self._tail = window[-_OVERLAP_BYTES:]
        self.has_output = self.has_output or self._format.output_event.search(window) is not None
        self._is_ending = self._is_ending or self._format.last_event.search(window) is not None
        self.has_ended |= self._is_ending and self.is_between_events
        self._unread += chunk
        if len(self._unread) > _UNREAD_BYTES:
            self._read()

    def close(self) -> bool:
        """Whether the upstream said that it had finished, or why it could not."""
        self._read()
        return self._assembler.close()

    def completion(self) -> dict[str, Any]:
        self.close()
        return self._assembler.completion()

    def _read(self) -> None:
        self._assembler.feed(bytes(self._unread))
        self._unread.clear()
