""".ringlet files, and the cache of compiled models."""

import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import ringlet
from casekit import Draw, parse
from harness import NARROW_TYPES, PROGRAM, TARGETS, command, save
from make_cases import VALID

pytestmark = pytest.mark.filterwarnings("ignore::ringlet.ModelWarning")

# Written by release 0.1 from everything_model(). It must never be written again.
FORMAT_1 = Path(__file__).parents[1] / "formats" / "format_1.ringlet"

WEIGHTS = (np.arange(32 * 32).reshape(32, 32) % 7 - 3).astype(np.float32)
CODES = (np.arange(32) % 16 - 8).astype(NARROW_TYPES[-1])
X = (np.arange(64).reshape(2, 32) % 3).astype(np.float32)


def everything_model():
    """Has a weight, 4-bit codes, a default, strings, a function, a loop, metadata and a repair."""
    model = parse(
        """main (float[n, 32] x, int64 steps, int64 which) => (float[n, 32] y, string word) {
          y = Loop(steps, "", start) <body = step (int64 i, bool c, float[n, 32] h)
                                                => (bool d, float[n, 32] next) {
            d = Identity(c)
            next = local.Shift(h, offsets)
          }>
          start = MatMul(x, w)
          offsets = DequantizeLinear(codes, scale)
          word = Gather(words, which)
        }
        <domain: "local", opset_import: ["" : 21]>
        Shift (a, b) => (c) { c = Add(a, b) }""",
        opset=21,
        w=WEIGHTS,
        codes=CODES,
        scale=np.array(0.5, np.float32),
        steps=np.array(2),
        words=np.array(["null", "fünf"], object),
    )
    onnx.helper.set_model_props(model, {"alphabet": "abc\n"})
    return model


def check_everything(path, target="cpu"):
    with pytest.warns(ringlet.ModelWarning, match="not sorted"):
        model = ringlet.load(path, target=target)
    assert model.metadata == {"alphabet": "abc\n"}
    assert [port.name for port in model.inputs] == ["x", "steps", "which"]
    assert list(model.inputs[0].shape) == ["n", 32]
    for steps, given in (2, {}), (5, {"steps": 5}):
        outputs = model.run({"x": X, "which": 1, **given})
        np.testing.assert_array_equal(outputs["y"], X @ WEIGHTS + steps * CODES.astype(float) / 2)
        assert outputs["word"].item() == "fünf"
    with pytest.raises(ringlet.RunError, match='in Gather "word"'):
        model.run({"x": X, "which": 2})


def product(weights):
    size = len(weights)
    return parse(f"main (float[n, {size}] x) => (float[n, m] y) {{ y = MatMul(x, w) }}", w=weights)


def is_precompiled(*words):
    return command("compile", *words, "--json").json()["precompiled"]


@pytest.fixture
def saved(tmp_path):
    """A .ringlet file of everything_model(), whose source is gone."""
    source = save(tmp_path, everything_model())
    command("compile", source, "-o", tmp_path / "model.ringlet")
    source.unlink()
    return tmp_path / "model.ringlet"


@pytest.mark.parametrize("target", TARGETS)
def test_a_file_of_format_1_still_opens(target):
    check_everything(FORMAT_1, target)


@pytest.mark.parametrize("target", TARGETS)
def test_everything_survives_whether_or_not_the_compiled_part_suits(saved, target):
    assert is_precompiled(saved, "--target", target, "--threads", 3) == (target == "cpu")
    check_everything(saved, target)
    check_everything(saved.read_bytes(), target)
    with pytest.raises(ringlet.InvalidModel, match="strict mode"):
        ringlet.load(saved, target=target, strict=True)


@pytest.mark.parametrize("builder", VALID, ids=lambda builder: builder.__name__)
def test_a_saved_case_gives_the_very_same_results(builder, tmp_path):
    case = builder(Draw(builder.__name__))
    original = ringlet.load(case.model)
    original.save(tmp_path / "first")
    loaded = ringlet.load(tmp_path / "first")
    assert (loaded.inputs, loaded.outputs) == (original.inputs, original.outputs)
    for values in case.inputs:
        inputs = {port.name: value for port, value in zip(loaded.inputs, values, strict=True)}
        np.testing.assert_equal(loaded.run(inputs), original.run(inputs))


def test_a_deferred_part_survives(tmp_path):
    text = "main (float[2, 3] x, int64[k] axes) => (float[] y) { y = Unsqueeze(x, axes) }"
    ringlet.load(parse(text)).save(tmp_path / "saved")
    assert is_precompiled(tmp_path / "saved")
    model = ringlet.load(tmp_path / "saved")
    assert model.run({"x": np.ones((2, 3), "f"), "axes": [0, 3]})["y"].shape == (1, 2, 3, 1)
    assert model.late_compilations == 1


@pytest.mark.parametrize(("seed", "distinct"), [("", 2), (", seed = 1.0", 1)])
def test_noise_is_the_same_in_each_process_only_if_it_has_a_seed(tmp_path, seed, distinct):
    text = f"main () => (float[4] y) {{ y = RandomUniform<shape = [4]{seed}>() }}"
    ringlet.load(parse(text)).save(tmp_path / "saved")
    for name in "ab":
        command("run", tmp_path / "saved", "--output", tmp_path / name)
    assert len({(tmp_path / name / "y.npy").read_bytes() for name in "ab"}) == distinct


def test_every_command_takes_a_saved_model(saved):
    assert "word" in command("run", saved, "--input", "which=0").out
    assert "1 of 1" in command("verify", saved, "--input", "which=0").out
    assert command("bench", saved, "--input", "which=0", "--runs", 1, "--json").json()
    assert "matmul" in command("profile", saved, "--input", "which=0", "--runs", 1).out
    assert "DequantizeLinear" in command("inspect", saved).out
    assert "matmul" in command("compile", saved, "--emit", "ir").out


def test_a_debugging_switch_is_not_hidden_by_the_compiled_part(saved, monkeypatch):
    monkeypatch.setenv("RINGLET_DEBUG", "skip=pack_weights")
    assert not is_precompiled(saved)


def test_any_damaged_byte_is_an_error(saved):
    content = saved.read_bytes()
    for position in [*range(400), *range(400, len(content), 7), len(content) - 1]:
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        with pytest.raises((ringlet.InvalidModel, ringlet.Unsupported), match=r"damaged|newer"):
            ringlet.load(bytes(damaged), threads=1)


def test_a_file_of_the_wrong_length_is_an_error(saved):
    content = saved.read_bytes()
    for length in [*range(1, 300), *range(300, len(content), 61), len(content) - 1]:
        with pytest.raises(ringlet.InvalidModel, match=f"truncated.* has {length} bytes"):
            ringlet.load(content[:length], threads=1)
    with pytest.raises(ringlet.InvalidModel, match="more bytes follow"):
        ringlet.load(content + b"\0")


def test_a_newer_file_asks_for_a_newer_release(saved):
    content = saved.read_bytes()
    saved.write_bytes(content[:8] + (2).to_bytes(4, "little") + content[12:])
    error = command("run", saved, status=3).err
    assert f'"{saved}" is in format 2' in error
    assert "needs a newer release" in error


def test_a_weight_that_is_only_viewed_is_stored_once(tmp_path):
    table = np.random.default_rng(0).standard_normal((1000, 100), np.float32)
    model = parse("main (int64[n] i) => (float[n, 100] y) { y = Gather(table, i) }", table=table)
    ringlet.load(model).save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < 1.01 * table.nbytes
    np.testing.assert_array_equal(
        ringlet.load(tmp_path / "saved").run({"i": [999]})["y"], table[-1:]
    )


def test_saving_over_a_mapped_file_leaves_its_model_whole(tmp_path):
    path, identity = tmp_path / "saved", np.eye(400, dtype=np.float32)
    ringlet.load(product(identity)).save(path)
    first = ringlet.load(path)
    first.save(path)
    ringlet.load(product(2 * identity)).save(path)
    np.testing.assert_array_equal(ringlet.load(path).run({"x": identity})["y"], 2 * identity)
    np.testing.assert_array_equal(first.run({"x": identity})["y"], identity)
    first.save(path)
    np.testing.assert_array_equal(ringlet.load(path).run({"x": identity})["y"], identity)
    assert list(tmp_path.iterdir()) == [path]


def test_a_source_that_was_overwritten_in_place_is_not_saved(tmp_path):
    path = save(tmp_path, product(np.eye(400, dtype=np.float32)))
    model = ringlet.load(path)
    path.write_bytes(product(WEIGHTS).SerializeToString())
    with pytest.raises(ringlet.InvalidModel, match="overwritten since it was loaded"):
        model.save(tmp_path / "saved")


def test_external_data_goes_into_the_file(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(product(WEIGHTS), source, save_as_external_data=True, location="weights")
    model = ringlet.load(source)
    source.unlink()
    (tmp_path / "weights").unlink()
    model.save(tmp_path / "saved")
    for target in TARGETS:
        loaded = ringlet.load(tmp_path / "saved", target=target)
        np.testing.assert_array_equal(loaded.run({"x": X})["y"], X @ WEIGHTS)


def test_saving_where_there_is_no_folder_is_an_error(saved):
    assert "cannot write" in command("compile", saved, "-o", saved / "inside", status=3).err


def test_the_cache_goes_by_content_and_not_by_name(tmp_path):
    cache = tmp_path / "new" / "cache"
    source = save(tmp_path, everything_model())
    assert not is_precompiled(source, "--cache", cache)
    moved = source.rename(tmp_path / "moved.onnx")
    assert is_precompiled(moved, "--cache", cache)
    assert not is_precompiled(moved, "--cache", cache, "--target", "reference")
    assert "not sorted" in command("compile", moved, "--cache", cache).err
    assert "strict mode" in command("compile", moved, "--cache", cache, "--strict", status=3).err

    ringlet.load(moved, cache=cache).save(tmp_path / "saved")
    check_everything(tmp_path / "saved", "reference")
    assert len(list(cache.iterdir())) == 2


def test_the_cache_notices_a_change_in_external_data(tmp_path):
    source, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(product(WEIGHTS), source, save_as_external_data=True, location=data.name)
    before = data.stat()
    for weights in WEIGHTS, -WEIGHTS, WEIGHTS:
        data.write_bytes(weights.tobytes())
        os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
        model = ringlet.load(source, cache=tmp_path / "cache")
        np.testing.assert_array_equal(model.run({"x": X})["y"], X @ weights)
    assert len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.parametrize("damage", ["flipped", "truncated", "emptied", "another model's"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    source, cache = save(tmp_path, product(WEIGHTS)), tmp_path / "cache"
    ringlet.load(source, cache=cache)
    ringlet.load(product(-WEIGHTS), cache=tmp_path / "other")
    (entry,), (other,) = cache.iterdir(), (tmp_path / "other").iterdir()
    content = entry.read_bytes()
    replacements = {
        "flipped": content[:1000] + bytes([content[1000] ^ 1]) + content[1001:],
        "truncated": content[:1000],
        "emptied": b"",
        "another model's": other.read_bytes(),
    }
    entry.write_bytes(replacements[damage])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = ringlet.load(source, cache=cache)
    np.testing.assert_array_equal(model.run({"x": X})["y"], X @ WEIGHTS)
    assert entry.read_bytes() == content


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path):
    source, cache = save(tmp_path, product(WEIGHTS)), tmp_path / "cache"
    ringlet.load(source, cache=cache)
    (entry,) = cache.iterdir()
    entry.unlink()
    entry.mkdir()
    for folder in cache, source / "cache":
        with pytest.warns(ringlet.ModelWarning, match="the model is not cached: cannot"):
            model = ringlet.load(source, cache=folder, strict=True)
        np.testing.assert_array_equal(model.run({"x": X})["y"], X @ WEIGHTS)


def test_processes_share_a_cache(cases, tmp_path):
    words = [PROGRAM, "verify", cases, "--cache", tmp_path, "--threads", "1"]
    racers = [subprocess.Popen(words, stdout=-1, stderr=-1, text=True) for _ in range(3)]
    for racer in racers:
        out, err = racer.communicate(timeout=120)
        assert racer.returncode == 0, out
        assert "not cached" not in err
    assert [path.suffix for path in tmp_path.iterdir()] == [".compiled"] * len(VALID)
