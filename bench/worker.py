"""Runs one engine in a process of its own, which is stopped whenever it is not its turn.

`Worker` is the scoreboard's end of the pipe, and `Server` is the engine's. Linux only.
"""

import ctypes
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from engines import ENGINES, Array, Feed

PR_SET_PDEATHSIG = 1  # From <linux/prctl.h>.


class EngineError(Exception):
    """An engine gave no answer. `status` says so in a word."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail


def run_command(*words: object) -> str:
    """Return what `ringlet WORDS` prints."""
    command = [sys.executable, "-m", "ringlet", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise EngineError("refuses", " ".join(done.stderr.split()))
    return done.stdout


def memory(field: str) -> int:
    """Return a size from /proc/self/status, in bytes."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


class Server:
    """What a worker can be asked. Each method but the last is one request."""

    def start(self, engine: str) -> str:
        """Import the engine, and return its version."""
        self.engine = ENGINES[engine]()
        return self.engine.version

    def load(self, path: str, threads: int, feed: Feed) -> float:
        """Return the seconds from opening the file to the first result."""
        self.feed = feed
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        self.resident_before = memory("VmRSS")
        start = time.perf_counter()
        self.run = self.engine.load(path, threads)
        self.run(feed)
        return time.perf_counter() - start

    def time_runs(self, seconds: float) -> list[float]:
        """Run for about that long, and at least once. Return the seconds that each run took."""
        times: list[float] = []
        now = time.perf_counter()
        deadline = now + seconds
        while not times or now < deadline:
            start = now
            self.run(self.feed)
            now = time.perf_counter()
            times.append(now - start)
        return times

    def peak_memory(self) -> int:
        """Return the most bytes that were resident since `load`, over what was there before."""
        return memory("VmHWM") - self.resident_before

    def outputs(self, feed: Feed) -> list[Array]:
        return self.run(feed)

    def serve(self) -> None:
        # A stopped process would otherwise outlive a scoreboard that was killed.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # What an engine prints must stay out of the replies.
        while True:
            request, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = getattr(self, request)(*arguments)
            except Exception as error:  # Engines have no common kind of error.
                reply = error.__class__.__name__ + ": " + " ".join(str(error).split())
                pickle.dump((False, reply), replies)
            else:
                pickle.dump((True, reply), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


class Worker:
    """A process that runs only during `ask`, so that its idle threads never spin beside a rival."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy's own pool spins too.
        )
        self.pause()

    def pause(self) -> None:
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def ask(self, request: str, *arguments: object) -> Any:
        """Call a method of the `Server`. Raise `EngineError` if it raises, dies or hangs."""
        requests, replies = self.process.stdin, self.process.stdout
        assert requests is not None and replies is not None
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump((request, arguments), requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            if not select.select([replies], [], [], self.timeout)[0]:
                raise EngineError("hangs", f"no answer in {self.timeout:g} s")
            succeeded, reply = pickle.load(replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            code = self.process.wait()
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise EngineError("crashes", cause) from None
        self.pause()
        if not succeeded:
            raise EngineError({"start": "absent", "load": "refuses"}.get(request, "fails"), reply)
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


if __name__ == "__main__":
    Server().serve()
