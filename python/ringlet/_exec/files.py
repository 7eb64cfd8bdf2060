"""Tells whether loading a session's model again would give the model that it runs."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# How protobuf writes the key "location" of a tensor's external data, and the length of its value.
LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        content = () if path.is_dir() else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return status.st_dev, status.st_ino, *content
    return None


def _locations(model: bytes) -> Iterator[Path]:
    for match in LOCATION.finditer(model):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        yield Path(os.fsdecode(model[match.end() : match.end() + length]))


class ModelFiles:
    """Made just before the session is. It reads nothing then, as few sessions are loaded twice."""

    def __init__(self, source: str | bytes, data_folder: str | None) -> None:
        self._source = source if isinstance(source, bytes) else Path(source).absolute()
        beside = Path() if isinstance(self._source, bytes) else self._source.parent
        self._folder = Path(data_folder or beside)
        self._folder_stamp = _stamp(self._folder)
        self._stamp = None if isinstance(self._source, bytes) else _stamp(self._source)
        self._loaded_at = time.time_ns()

    @property
    def source(self) -> str | bytes:
        return self._source if isinstance(self._source, bytes) else str(self._source)

    def changed_file(self) -> Path | None:
        """Return a file that has been written, replaced or removed since, if there is one."""
        if isinstance(self._source, bytes):
            return self._changed_data(self._source)
        if _stamp(self._source) != self._stamp:
            return self._source
        return self._changed_data(self._source.read_bytes())

    def _changed_data(self, model: bytes) -> Path | None:
        changed = (self._folder / each for each in set(_locations(model)) if self._is_newer(each))
        return next(changed, None)

    def _is_newer(self, location: Path) -> bool:
        """Writing, renaming and linking all set a file's ctime, which no copy can preserve."""
        if _stamp(self._folder) != self._folder_stamp:
            return True
        steps = [self._folder / each for each in (location, *location.parents[:-1])]
        with suppress(OSError, ValueError):  # The application may give the data from memory.
            statuses = [steps[0].stat(), *map(Path.lstat, steps)]
            return any(status.st_ctime_ns > self._loaded_at for status in statuses)
        return False
