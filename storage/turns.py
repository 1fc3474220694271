"""A lock that ctxfold's processes hold while they write to an SQLite file.

Before 3.51.3, a commit and another connection's checkpoint at the same instant can corrupt it (sqlite.org/wal.html,
"The WAL-Reset Bug"). SQLite's own lock does not keep those two apart.
"""

import os
import sys
from pathlib import Path

if sys.platform != "win32":
    import fcntl


class Turns:
    def __init__(self, database: Path) -> None:
        self._file = os.open(f"{database}-lock", os.O_CREAT | os.O_RDONLY, 0o600)

    def take(self) -> bool:
        if sys.platform != "win32":
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def give_up(self) -> None:
        if sys.platform != "win32":
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._file)
