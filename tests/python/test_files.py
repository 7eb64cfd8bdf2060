"""What happens to a model when its files change, and to files when Ringlet writes."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import ringlet
from casekit import parse
from harness import PROGRAM, TARGETS, command, save

ROWS = np.arange(0, 2000, 100)
FORMS = ["whole.onnx", "external.onnx", "compiled.ringlet"]


def table(version):
    return (np.arange(2000 * 64).reshape(2000, 64) % 251 + version).astype(np.float32)


def lookup(version, inputs="int64[n] i"):
    text = f"main ({inputs}) => (float[n, 64] y) {{ y = Gather(table, i) }}"
    return parse(text, table=table(version))


def write_version(folder, version, **options):
    folder.mkdir()
    onnx.save(lookup(version, **options), folder / "whole.onnx")
    external = {"save_as_external_data": True, "location": "weights"}
    onnx.save(lookup(version, **options), folder / "external.onnx", **external)
    ringlet.load(folder / "whole.onnx").save(folder / "compiled.ringlet")
    return folder


def copy_over(source, live):
    for path in source.iterdir():
        shutil.copyfile(path, live / path.name)


def assert_is_version(model, version):
    np.testing.assert_array_equal(model.run({"i": ROWS})["y"], table(version)[ROWS])


@pytest.fixture
def live(tmp_path):
    return write_version(tmp_path / "live", 1)


@pytest.fixture
def newer(tmp_path):
    return write_version(tmp_path / "newer", 2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", FORMS)
def test_a_model_outlives_what_is_written_over_its_files(live, newer, form, target):
    model = ringlet.load(live / form, target=target)
    copy_over(newer, live)
    assert_is_version(model, 1)
    for path in live.iterdir():
        path.write_bytes(b"")
    assert_is_version(model, 1)


def test_a_model_outlives_its_entry_in_the_cache(live, tmp_path):
    ringlet.load(live / "whole.onnx", cache=tmp_path / "cache")
    model = ringlet.load(live / "whole.onnx", cache=tmp_path / "cache")
    assert model.was_precompiled
    next((tmp_path / "cache").iterdir()).write_bytes(b"")
    assert_is_version(model, 1)


@pytest.mark.parametrize("form", FORMS)
def test_a_default_can_be_replaced_after_an_overwrite(tmp_path, form):
    text = """main (int64[n] i, float scale) => (float[n, 64] y) {
      rows = Gather(table, i)
      y = Mul(rows, scale)
    }"""
    path = tmp_path / form
    source = parse(text, table=table(1), scale=np.float32(1).reshape(()))
    if form.endswith(".ringlet"):
        ringlet.load(source).save(path)
    else:
        onnx.save(source, path, save_as_external_data=form == "external.onnx", location="weights")
    model = ringlet.load(path)
    for each in tmp_path.iterdir():
        each.write_bytes(b"")
    np.testing.assert_array_equal(model.run({"i": ROWS, "scale": 3})["y"], 3 * table(1)[ROWS])


@pytest.mark.parametrize("form", FORMS)
def test_mmap_leaves_the_weights_in_the_file_and_reports_its_truncation(live, form):
    model = ringlet.load(live / form, mmap=True)
    assert_is_version(model, 1)
    for path in live.iterdir():
        path.write_bytes(b"")
    with pytest.raises(ringlet.InvalidModel, match="overwritten"):
        model.run({"i": ROWS})


@pytest.mark.parametrize("how", ["plainly", "keeping the time", "under another name", "elsewhere"])
@pytest.mark.parametrize("form", FORMS)
def test_a_newer_file_is_never_saved_or_pickled(live, newer, form, how, tmp_path, monkeypatch):
    monkeypatch.chdir(live)
    model, before = ringlet.load(form), {path: path.stat() for path in live.iterdir()}
    copy_over(newer, live.rename(tmp_path / "moved") if how == "under another name" else live)
    if how == "keeping the time":
        for path, status in before.items():
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if how == "elsewhere":
        monkeypatch.chdir(newer)
    for keep in pickle.dumps, lambda model: model.save(tmp_path / "saved"):
        with pytest.raises(ringlet.InvalidModel, match="overwritten since it was loaded"):
            keep(model)
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("form", FORMS)
def test_a_model_whose_files_were_renamed_over_is_saved_as_it_was(live, newer, form):
    model = ringlet.load(live / form)
    for path in newer.iterdir():
        path.replace(live / path.name)
    assert_is_version(pickle.loads(pickle.dumps(model)), 1)


def test_a_load_that_races_with_a_writer_gives_one_version_or_an_error(live, newer):
    path, done = live / "whole.onnx", threading.Event()
    contents = [path.read_bytes(), (newer / path.name).read_bytes()]

    def write():
        while not done.wait(0.001):
            contents.reverse()
            path.write_bytes(contents[0])

    (writer := threading.Thread(target=write)).start()
    try:
        for _ in range(300):
            try:
                model = ringlet.load(path, threads=1)
            except ringlet.InvalidModel:
                continue
            assert_is_version(model, model.run({"i": [0]})["y"][0, 0])
    finally:
        done.set()
        writer.join()


def test_another_bus_error_still_ends_the_process(live):
    program = """
import mmap, sys, ringlet
model = ringlet.load(sys.argv[1] + "/whole.onnx")
with open(sys.argv[1] + "/weights", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    mapped[0]
"""
    assert subprocess.run([sys.executable, "-c", program, live]).returncode == -signal.SIGBUS


@pytest.mark.parametrize(
    "line",
    [
        "compile whole.onnx -o whole.onnx",
        "compile whole.onnx -o link",
        "compile external.onnx -o ../live/weights",
        "profile external.onnx --runs 1 --html weights",
        "profile compiled.ringlet --runs 1 --trace compiled.ringlet",
        "profile whole.onnx --runs 1 --input i=y.npy --html y.npy",
        "repair external.onnx -o weights",
        "run whole.onnx --output links",
    ],
)
def test_no_command_writes_over_what_it_reads(live, line, monkeypatch):
    monkeypatch.chdir(live)
    np.save("y.npy", ROWS)
    Path("link").symlink_to("whole.onnx")
    Path("links").mkdir()
    Path("links/y.npy").symlink_to("../whole.onnx")
    before = {path: path.read_bytes() for path in live.glob("*") if path.is_file()}
    command(*line.split(), status=3)
    assert {path: path.read_bytes() for path in before} == before


def test_a_file_may_be_repaired_or_brought_up_to_date_in_place(live):
    command("repair", live / "external.onnx", "-o", live / "external.onnx")
    command("compile", live / "compiled.ringlet", "-o", live / "compiled.ringlet")
    for form in FORMS:
        assert_is_version(ringlet.load(live / form), 1)
    with pytest.raises(ringlet.InvalidInput, match="files that are read"):
        ringlet.load(live / "external.onnx").save(live / "weights")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_save_keeps_the_mode_and_the_links(tmp_path, mode):
    model, file, link = ringlet.load(lookup(1)), tmp_path / "v1", tmp_path / "current"
    link.symlink_to(file.name)
    ringlet.load(lookup(2)).save(link)
    file.chmod(mode)
    model.save(link)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == mode
    assert_is_version(ringlet.load(file), 1)
    assert sorted(tmp_path.iterdir()) == [link, file]


def test_a_save_that_is_killed_leaves_the_old_file_and_no_other(live):
    before = {path: path.read_bytes() for path in live.iterdir()}
    words = f"ulimit -c 0 -f 100; exec '{PROGRAM}' compile whole.onnx -o compiled.ringlet"
    assert subprocess.run(["bash", "-c", words], cwd=live).returncode == -signal.SIGXFSZ
    assert (live / "compiled.ringlet").read_bytes() == before[live / "compiled.ringlet"]
    command("compile", live / "whole.onnx", "-o", live / "compiled.ringlet")
    assert set(live.iterdir()) == set(before)


def test_the_cache_evicts_what_was_used_longest_ago_and_nothing_else(tmp_path):
    (tmp_path / "notes.compiled").write_bytes(bytes(2_000_000))

    def hits(version):
        return ringlet.load(lookup(version), cache=tmp_path, cache_limit="1.2M").was_precompiled

    assert [hits(version) for version in (1, 2, 1, 3, 1, 3, 2)] == [0, 0, 1, 0, 1, 1, 0]
    assert len(list(tmp_path.iterdir())) == 3
    assert (tmp_path / "notes.compiled").exists()


def test_only_a_compiled_part_of_this_user_is_used(live, tmp_path, monkeypatch):
    saved, cache = live / "compiled.ringlet", tmp_path / "cache"
    loads = {
        "file": lambda **options: ringlet.load(saved, **options),
        "bytes": lambda **options: ringlet.load(saved.read_bytes(), **options),
        "cache": lambda **options: ringlet.load(live / "whole.onnx", cache=cache, **options),
    }
    loads["cache"]()
    assert all(load().was_precompiled for load in loads.values())
    pickled = pickle.dumps(loads["file"]())

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert pickle.loads(pickled).was_precompiled
    for load in loads.values():
        for trusted in True, False:
            model = load(trusted=trusted)
            assert model.was_precompiled == trusted
            assert_is_version(model, 1)
    assert command("compile", saved, "--trusted", "--json").json()["precompiled"]
    assert not ringlet.load(saved, trusted=True, recompile=True).was_precompiled


def test_a_key_that_others_can_read_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    command("compile", save(tmp_path, lookup(1)), "-o", tmp_path / "saved")
    key = tmp_path / "ringlet" / "key"
    assert key.stat().st_mode & 0o777 == 0o600
    assert ringlet.load(tmp_path / "saved").was_precompiled
    key.chmod(0o644)
    assert not ringlet.load(tmp_path / "saved").was_precompiled
