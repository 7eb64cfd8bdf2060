"""What happened to each model, in mapped files that `ringlet exec` reads when the command ends.

A count is in its file as soon as it is made, so a worker that is killed loses none.
"""

import ctypes
import mmap
import os
import tempfile
import threading

RECORDS_A_FILE = 64


class Record(ctypes.Structure):
    """One model in one process. src/cli/exec_report.cpp has the same layout and the meanings."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("nodes", "claimed", "sessions", "calls", "reruns")),
        *((name, ctypes.c_int64) for name in ("compared", "unequal", "is_random")),
        *((name, ctypes.c_double) for name in ("load_seconds", "seconds", "compared_seconds")),
        *((name, ctypes.c_double) for name in ("cpu_load_seconds", "cpu_seconds")),
        *((name, ctypes.c_double) for name in ("relative", "absolute")),
        *((name, ctypes.c_char * 1024) for name in ("name", "reasons", "failure", "cpu_failure")),
        ("output", ctypes.c_char * 256),
    )

    def write(self, field: str, text: str) -> None:
        """Set a field of text, cutting what does not fit."""
        room = getattr(Record, field).size - 1
        whole_characters = text.encode(errors="replace")[:room].decode(errors="ignore")
        setattr(self, field, whole_characters.encode())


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
