"""`ringlet exec` as a launcher: processes, signals, the environment and the report."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from harness import PROGRAM, command, save

DOUBLE = "main (float[n] x) => (float[n] y) { y = Add (x, x) }"
SLEEPER = "echo ready; while :; do sleep 0.02; done"


def launch(*words, **keywords):
    words = [PROGRAM, "exec", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **keywords)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def test_streams_arguments_and_status_are_the_commands(tmp_path):
    script = 'cat; printf "%s|" "$@"; exit 7'
    arguments = ["--json", "--", "a b", "", "[c,d]", "[]", "run"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = launch("--", "sh", "-c", script, "sh", *arguments, input="in|", env=environment)
    assert (done.returncode, done.stdout) == (7, "in|--json|--|a b||[c,d]|[]|run|")
    assert "made no onnxruntime.InferenceSession" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_flags_after_the_command_are_its_own():
    assert launch("echo", "--compare", "--help").stdout == "--compare --help\n"


def test_command_that_cannot_start(tmp_path):
    missing = launch("--", tmp_path / "absent")
    assert missing.returncode == 127
    assert "absent" in missing.stderr
    assert launch("--", tmp_path).returncode == 126
    assert "COMMAND" in command("exec", status=2).err
    assert command("exec", "--report", tmp_path / "no" / "file", "echo", status=3).out == ""


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 5' TERM", 5), ("true", -signal.SIGTERM)])
def test_signal_is_passed_on(trap, status):
    words = [PROGRAM, "exec", "--", "sh", "-c", f"{trap}; {SLEEPER}"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert b"ringlet:" in process.communicate(timeout=60)[1]
    assert process.returncode == status


def test_killing_it_kills_the_command():
    words = [PROGRAM, "exec", "--", "sh", "-c", SLEEPER]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
        assert process.communicate(timeout=60)[0] == b""  # The pipe has no writer left.


def test_python_that_never_imports_onnxruntime_is_as_it_was(tmp_path):
    write(tmp_path / "sitecustomize.py", "MINE = 1")
    script = "import sys, sitecustomize; print(sitecustomize.MINE, sys.path, sorted(sys.modules))"
    words = [sys.executable, "-c", script]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    usual = subprocess.run(words, capture_output=True, text=True, env=environment, check=True)
    assert launch("--", *words, env=environment).stdout == usual.stdout
    twice = launch("--", PROGRAM, "exec", "--", *words, env=environment)
    assert twice.stdout == usual.stdout


def test_workers_are_counted_though_ringlet_is_not_importable(tmp_path):
    model = save(tmp_path, DOUBLE)
    write(tmp_path / "ringlet.py", "raise ImportError('not installed here')")
    application = write(
        tmp_path / "application.py",
        """
        import importlib.util, multiprocessing, os, signal, sys
        assert importlib.util.find_spec("onnxruntime")
        import numpy as np, onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(sys.argv[1], options)

        def work():
            print(session.run(None, {"x": np.ones(2, np.float32)})[0], flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

        if __name__ == "__main__":
            session.run(None, {"x": np.ones(1, np.float32)})
            for method in "fork", "spawn":
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
        """,
    )
    words = [sys.executable, "-m", "ringlet", "exec", "--json", sys.executable, application, model]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "[2. 2.]\n" * 2)
    (entry,) = json.loads(done.stderr)["models"]
    assert entry["name"] == str(model)
    assert (entry["placement"], entry["sessions"], entry["calls"]) == ("whole", 2, 3)


def test_old_onnxruntime_is_reported(tmp_path):
    script = f"""
        import onnxruntime
        onnxruntime.__version__ = "1.22.0"
        print(onnxruntime.InferenceSession({str(save(tmp_path, DOUBLE))!r}).get_providers())
        """
    done = launch(sys.executable, "-c", textwrap.dedent(script))
    assert (done.returncode, done.stdout) == (0, "['CPUExecutionProvider']\n")
    assert "0 of 1 model on Ringlet" in done.stderr
    assert "1.27 or later, but this is 1.22.0" in done.stderr


def test_python_that_cannot_load_ringlet_is_reported(tmp_path):
    write(tmp_path / "onnxruntime" / "__init__.py", "ANSWER = 42")
    done = launch(sys.executable, "-c", "import onnxruntime as o; print(o.ANSWER)", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "42\n")
    assert f"{sys.executable} cannot load Ringlet" in done.stderr
