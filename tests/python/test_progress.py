"""A long command shows progress on a terminal, and nowhere else."""

import contextlib
import os
import pty
import subprocess

from harness import PROGRAM, command, save

# Longer than the half second that a command stays quiet for.
WORDS = ["--seconds", "1", "--threads", "1"]
LOOP = """
main (float[64] x) => (float[64] y) <bool yes = {1}, int64 n = {2000}> {
  y = Loop (n, yes, x) <body = step (int64 i, bool go, float[64] v) => (bool more, float[64] w) {
    more = Identity (go)
    w = Tanh (v)
  }>
}"""


def test_progress_is_shown_and_erased(tmp_path):
    path = save(tmp_path, LOOP)
    screen, terminal = pty.openpty()
    words = [PROGRAM, "bench", path, *WORDS]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(words, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # Reading fails once the command has ended.
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    *frames, rest = shown.decode().split("\r\x1b[K")
    assert "timing runs" in frames[-1]
    assert "%" in frames[-1]
    assert "median" in rest
    assert "timing runs" not in rest

    assert "timing runs" not in command("bench", path, *WORDS).err
