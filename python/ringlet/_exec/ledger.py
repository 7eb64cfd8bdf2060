"""What happened to each model, in mapped files that the report reads when the command ends.

A count is in its file as soon as it is made, so a worker that is killed loses none.
"""

import ctypes
import mmap
import os
import tempfile
import threading
from pathlib import Path

RECORDS_A_FILE = 64
COUNTS = ("sessions", "calls", "reruns", "compared", "unequal", "is_random")
TIMES = ("load_seconds", "seconds", "compared_seconds", "cpu_load_seconds", "cpu_seconds")


class Record(ctypes.Structure):
    """One model in one process. src/provider/exec/ledger.hpp has the same layout."""

    _fields_ = (
        ("nodes", ctypes.c_int64),
        ("claimed", ctypes.c_int64),  # The nodes that Ringlet runs.
        ("sessions", ctypes.c_int64),
        ("calls", ctypes.c_int64),  # That Ringlet answered.
        ("reruns", ctypes.c_int64),  # Calls that went to the CPU provider, from the first failure.
        ("compared", ctypes.c_int64),  # Calls that both answered,
        ("unequal", ctypes.c_int64),  # and those where a type, shape, integer or string differed.
        ("is_random", ctypes.c_int64),  # The CPU provider differed from itself.
        *((name, ctypes.c_double) for name in TIMES),
        ("relative", ctypes.c_double),  # The worst difference between floats,
        ("absolute", ctypes.c_double),
        ("output", ctypes.c_char * 256),  # and where it was.
        ("name", ctypes.c_char * 1024),
        ("reasons", ctypes.c_char * 1024),  # For what was not claimed, one a line.
        ("remarks", ctypes.c_char * 1024),  # One a line.
        ("failure", ctypes.c_char * 1024),
        ("cpu_failure", ctypes.c_char * 1024),
    )

    def read(self, field: str) -> str:
        text: bytes = getattr(self, field)
        return text.decode(errors="replace")  # A process may have been killed as it wrote.

    def write(self, field: str, text: str) -> None:
        """Set a field of text, cutting what does not fit."""
        room = getattr(Record, field).size - 1
        whole_characters = text.encode(errors="replace")[:room].decode(errors="ignore")
        setattr(self, field, whole_characters.encode())

    def add(self, other: "Record") -> None:
        """Take in another process's record of the same model."""
        for field in (*COUNTS, *TIMES):
            setattr(self, field, getattr(self, field) + getattr(other, field))
        worst = max(self, other, key=lambda record: record.relative)
        for field in ("relative", "absolute", "output"):
            setattr(self, field, getattr(worst, field))
        for field in ("remarks", "failure", "cpu_failure"):
            setattr(self, field, getattr(self, field) or getattr(other, field))


class Account:
    """Holds a model's record, which a forked child exchanges for one of its own."""

    def __init__(self, record: Record) -> None:
        self.record = record


# A model's name, its nodes, those that Ringlet claimed, and why it did not claim the others.
Key = tuple[str, int, int, str]


class Ledger:
    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._accounts: dict[Key, Account] = {}
        self._start_process()
        os.register_at_fork(after_in_child=self._start_process)

    def account(self, name: str, nodes: int = 0, claimed: int = 0, reasons: str = "") -> Account:
        """Return the account that every session of such a model shares."""
        key = (name, nodes, claimed, reasons)
        if self._folder is None:
            return Account(self._new_record(key))
        with self._lock:
            if key not in self._accounts:
                self._accounts[key] = Account(self._new_record(key))
            return self._accounts[key]

    def _start_process(self) -> None:
        self._lock = threading.Lock()
        self._blank: list[Record] = []
        for key, account in self._accounts.items():
            account.record = self._new_record(key)

    def _new_record(self, key: Key) -> Record:
        self._blank = self._blank or self._new_file()
        record = self._blank.pop(0)
        name, record.nodes, record.claimed, reasons = key
        record.write("name", name)
        record.write("reasons", reasons)
        return record

    def _new_file(self) -> list[Record]:
        if self._folder is None:
            return [Record()]
        records = Record * RECORDS_A_FILE
        try:
            descriptor, _ = tempfile.mkstemp(".records", dir=self._folder)
            with open(descriptor, "r+b"):
                os.posix_fallocate(descriptor, 0, ctypes.sizeof(records))
                return list(records.from_buffer(mmap.mmap(descriptor, 0)))
        except OSError:  # The process has outlived the command, or the disk is full.
            return [Record()]


def read_records(folder: Path) -> list[Record]:
    """Return each model's sum over all processes, those with the most time first."""
    sums: dict[Key, Record] = {}
    for path in sorted(folder.glob("*.records")):
        content = path.read_bytes()
        records = Record * (len(content) // ctypes.sizeof(Record))
        for record in records.from_buffer_copy(content):
            key = (record.read("name"), record.nodes, record.claimed, record.read("reasons"))
            if key in sums:
                sums[key].add(record)
            elif record.sessions or record.calls or record.reruns:
                sums[key] = record
    return sorted(sums.values(), key=lambda record: (-record.seconds, record.name))


def read_notes(folder: Path) -> list[str]:
    """Return what was said by the processes that could not load Ringlet."""
    return sorted({path.read_text(errors="replace") for path in folder.glob("*.note")})
