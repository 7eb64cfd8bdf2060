"""Every row of the table of options reaches the library from every front end."""

import json
import subprocess
import sys

import pytest

import ringlet
import ringlet.backend
import ringlet.provider
from casekit import parse
from harness import command, save
from provider_kit import wholly_on_ringlet

DOUBLE = "main (float[n] x) => (float[n] y) { y = Add (x, x) }"
CHANGE_PORTS = {"outputs": "y", "shapes": "x=2"}  # The provider lacks these.
# Prints the options that its session's provider was given, after changing its folder.
APPLICATION = """
import json, os, sys, onnxruntime
model, options = sys.argv[1], json.loads(sys.argv[2])
if sys.argv[3] == "install":
    import ringlet.provider
    ringlet.provider.install(**options)
os.chdir("elsewhere")
session = onnxruntime.InferenceSession(model)
print(json.dumps(session.get_provider_options()["RingletExecutionProvider"]))
"""


@pytest.fixture(scope="module")
def placeholders():
    """What help calls the value of each option that the library has. A switch has none."""
    with pytest.raises(ringlet.InvalidInput, match="the options are ") as refusal:
        ringlet.load(parse(DOUBLE), no_such_option=1)
    names = str(refusal.value).split("the options are ")[1].split(", ")
    names = [name for name in names if name not in CHANGE_PORTS]
    words = command("exec", "--help").out.split()
    following = {name: words[words.index(flag_of(name)) + 1].split(":")[0] for name in names}
    return {name: word if word.isupper() else "" for name, word in following.items()}


@pytest.fixture
def options(placeholders, tmp_path, monkeypatch):
    """A value for each option, with paths that are relative to a new working folder."""
    monkeypatch.chdir(tmp_path)
    named = {"target": "cpu", "precision": "calibrate"}
    return {
        name: name if is_path(word) else named.get(name, 1) for name, word in placeholders.items()
    }


def flag_of(name):
    return "--" + name.replace("_", "-")


def is_path(placeholder):
    return placeholder in ("PATH", "DIR")


@pytest.mark.parametrize("load", [ringlet.load, ringlet.backend.prepare])
def test_python(options, monkeypatch, load):
    given, compile_model = {}, ringlet._core.Model

    def spy(source, from_path, encoded, *rest):
        given.update(encoded)
        return compile_model(source, from_path, encoded, *rest)

    monkeypatch.setattr(ringlet._core, "Model", spy)
    load(parse(DOUBLE), **options)
    assert given == {name: str(value).encode() for name, value in options.items()}


def test_provider(options):
    wholly_on_ringlet(DOUBLE, options)


@pytest.mark.parametrize("front_end", ["install", "exec"])
def test_application(placeholders, options, tmp_path, front_end):
    (tmp_path / "elsewhere").mkdir()
    model = save(tmp_path, DOUBLE)
    words = [sys.executable, "-c", APPLICATION, model, json.dumps(options), front_end]
    flags = [f"{flag_of(k)}={v}" if placeholders[k] else flag_of(k) for k, v in options.items()]
    if front_end == "exec":
        printed = command("exec", *flags, "--", *words).out
    else:
        printed = subprocess.check_output(words, timeout=120)
    assert json.loads(printed) == {
        name: str(tmp_path / value if is_path(placeholders[name]) else value)
        for name, value in options.items()
    }


def test_install_refuses_an_unknown_option():
    with pytest.raises(TypeError, match=r"no option 'thread'; the options are .*threads"):
        ringlet.provider.install(thread=2)


@pytest.mark.parametrize("name", CHANGE_PORTS)
def test_only_the_provider_lacks_an_option_that_changes_ports(name):
    assert flag_of(name) in command("run", "--help").out.split()
    assert flag_of(name) not in command("exec", "--help").out.split()
    with pytest.raises(TypeError, match=f"no option '{name}'"):
        ringlet.provider.install(**{name: CHANGE_PORTS[name]})
