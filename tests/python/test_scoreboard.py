"""The scoreboard's judgement and arithmetic, and its handling of engines that misbehave."""

import json
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import chart
import report
import scaling
import scoreboard
import tiny_loop
from casekit import parse
from data_sets import DataSet, Tolerance, difference, disagreement
from floors import Limits, Work, count_work
from harness import save
from results import Result, Results, geometric_mean, ratio, regressions
from worker import EngineError, Worker

TOLERANCE = Tolerance(rtol=1e-3, atol=1e-4)


def measured(run_ms=10.0, load_ms=100.0, memory_mb=50.0, status="ok"):
    return Result(status, "", run_ms, load_ms, memory_mb)


def cells(text, name):
    """The cells after `name` in the first table that has such a row."""
    line = next(line for line in text.splitlines() if line.startswith(f"| {name} "))
    return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.mark.parametrize(
    ("got", "wanted", "complaint"),
    [
        ([1.001, 5e-5, np.nan, np.inf], [1.0, 0.0, np.nan, np.inf], None),
        ([1.002, 0.0], [1.0, 0.0], "1 of 2 elements differ, by up to 0.002"),
        ([np.nan], [1.0], "1 of 1 elements differ, by up to nan"),
        ([100001], [100000], "1 of 1 elements differ"),
        ([[1.0]], [1.0], "float64[1, 1] instead of float64[1]"),
        ([1], [1.0], "int64[1] instead of float64[1]"),
        ([], [], None),
        (2.0, 1.0, "1 of 1 elements differ, by up to 1"),
    ],
)
def test_difference(got, wanted, complaint):
    assert difference(np.array(got), np.array(wanted), TOLERANCE) == complaint


def test_the_error_norm_is_a_further_bound():
    got, wanted = np.full(4, 1.5), np.ones(4)
    assert difference(got, wanted, Tolerance(atol=1, rms=0.6)) is None
    assert "norm is 1," in difference(got, wanted, Tolerance(atol=1, rms=0.4))


def test_disagreement_names_the_output():
    data_set = DataSet("set", {}, {"a": np.ones(1), "b": np.ones(1)})
    assert disagreement([np.ones(1), np.ones(1)], data_set, TOLERANCE) is None
    assert "set, output 'b'" in disagreement([np.ones(1), np.zeros(1)], data_set, TOLERANCE)
    assert "1 outputs instead of 2" in disagreement([np.ones(1)], data_set, TOLERANCE)


def test_load_time_leaves_out_one_steady_run():
    entrant = scoreboard.Entrant("ringlet", [3.0, 2.5], [0.25, 0.5, 9.0], [1_000_000, 2_000_000])
    assert entrant.result() == measured(run_ms=500, load_ms=2000, memory_mb=2)


def test_only_right_answers_enter_the_mean():
    peers = [measured(20), measured(80), measured(1, status="wrong"), Result("refuses")]
    ratios = [ratio(peer, measured(10), "run_ms") for peer in peers]
    assert ratios == [2, 8, None, None]
    assert geometric_mean(ratios) == (pytest.approx(4), 2)
    assert geometric_mean([None]) is None


def test_regressions():
    assert regressions(measured(), measured(10.9, 129, 56)) == []
    assert regressions(measured(), measured(11.1, 131, 58)) == ["run", "load", "memory"]
    assert regressions(measured(), Result("crashes")) == ["crashes"]
    assert regressions(Result("refuses"), measured()) == []


def test_the_table_shows_ratios_failures_and_regressions():
    def row(ours, theirs):
        return {"ringlet": ours, "onnxruntime": theirs}

    old = Results("a machine", 2, models={"a": row(measured(5), measured())})
    models = {
        "a": row(measured(10), measured(40)),
        "b": row(measured(1234), Result("refuses", "no\x1b[2J | way")),
        "c": row(measured(0.5), measured(1, status="wrong")),
        tiny_loop.NAME: row(measured(0.5), measured(20)),
    }
    new = Results("a machine", 2, models=models)
    text = report.markdown(new, old)
    assert cells(text, "a") == ["10.0", "40.0", "4.00", "REGRESSED 0.50"]
    assert cells(text, "b") == ["1234", "refuses", "", ""]
    assert cells(text, "c") == ["0.500", "1.00 (wrong)", "", ""]
    assert cells(text, "geometric mean (of)") == ["", "", "4.00 (1)", "0.50 (1)"]
    assert cells(text, tiny_loop.NAME) == ["50.0", "2000", "40.00", ""]
    assert "ONNX Runtime agrees with the stored outputs on 2 of 4" in text
    assert "\x1b" not in text
    assert scoreboard.has_failed(new, old)
    assert not scoreboard.has_failed(new, None)


def test_the_floor_is_the_slower_of_arithmetic_and_reading(tmp_path):
    limits = Limits(1e9, [[1e3, 5e9], [1e6, 8e9], [1e8, 1e9]])
    assert [limits.bandwidth(size) for size in (0, 2000, 99_000_000, 10**9)] == [8e9, 8e9, 8e9, 1e9]
    work = {
        "dense": Work(5_000_000, 1000, 0),
        "wide": Work(1000, 200_000_000, 0),
        "looping": Work(1000, 1_000_000, 16_000_000),
    }
    row = {"ringlet": measured(250), "onnxruntime": measured(1, status="wrong")}
    results = Results("a machine", 2, {}, dict.fromkeys(work, row), limits, work)
    results.save(tmp_path / "results.json")
    assert Results.read(tmp_path / "results.json") == results
    table = report.floor_table(results, limits)
    assert cells(table, "dense")[2:] == ["arithmetic", "5.00", "2%", ""]
    assert cells(table, "wide")[2:] == ["bandwidth", "200", "80%", ""]
    assert cells(table, "looping")[2:] == ["bandwidth", "2.00", "1%", ""]


def test_work_comes_from_the_profile(tmp_path):
    text = "main (float[3, 64] x) => (float[3, 64] y) { y = MatMul(x, w) }"
    save(tmp_path, parse(text, w=np.random.default_rng(0).random((64, 64), np.float32)))
    (tmp_path / "test_data_set_0").mkdir()
    x = onnx.numpy_helper.from_array(np.ones((3, 64), np.float32), "x")
    onnx.save_tensor(x, tmp_path / "test_data_set_0/input_0.pb")
    assert count_work(tmp_path, 1) == Work(3 * 64 * 64, 4 * (64 + 3) * 64, 0)


@pytest.mark.parametrize("name", scaling.LOOPS)
def test_the_scaling_benchmark_s_loops_keep_every_iteration(name):
    result = scaling.load(scaling.LOOPS[name]).run({"count": 5, "row": scaling.ONES})["all"]
    assert set(result.flat) - {1} == {2, 3, 4, 5, 6}


def test_a_saved_model_is_scored(tmp_path):
    plan = scoreboard.Plan(1, 1, 1, 1, 0.001, None, 60, floors=False)
    row = scoreboard.measure(tiny_loop.write(tmp_path), ["saved"], plan, {}, tmp_path)
    assert row["saved"].status == "ok"
    assert (tmp_path / "model.ringlet").exists()


def test_the_provider_is_scored_only_on_a_model_that_it_runs_whole(tmp_path):
    plan = scoreboard.Plan(1, 1, 1, 1, 0.001, None, 60, floors=False)
    folder = tiny_loop.write(tmp_path)
    assert scoreboard.measure(folder, ["provider"], plan, {}, tmp_path)["provider"].status == "ok"
    save(folder, "main (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x) }")
    row = scoreboard.measure(folder, ["provider"], plan, {}, tmp_path)
    assert row["provider"].status == "refuses"


def test_a_worker_is_stopped_between_turns_and_survives_a_refusal(tmp_path):
    with closing(Worker(timeout=60)) as worker:
        worker.ask("start", "onnxruntime")
        with pytest.raises(EngineError) as raised:
            worker.ask("load", str(tmp_path / "missing.onnx"), 1, {})
        assert raised.value.status == "refuses"
        assert "T (stopped)" in Path(f"/proc/{worker.process.pid}/status").read_text()
        assert worker.ask("start", "onnxruntime")


def test_a_dead_worker_is_a_crash():
    with closing(Worker(timeout=60)) as worker:
        worker.process.kill()
        with pytest.raises(EngineError) as raised:
            worker.ask("start", "onnxruntime")
    assert (raised.value.status, raised.value.detail) == ("crashes", "SIGKILL")


def test_a_silent_worker_hangs():
    with closing(Worker(timeout=0)) as worker, pytest.raises(EngineError) as raised:
        worker.ask("start", "onnxruntime")
    assert raised.value.status == "hangs"


def test_from_folders_to_json(tmp_path, capsys):
    wrong = tiny_loop.write(tmp_path).rename(tmp_path / "wrong")
    (wrong / "test_data_set_0/output_0.pb").write_bytes(
        (wrong / "test_data_set_0/input_1.pb").read_bytes()
    )
    saved = tmp_path / "results.json"
    briefly = [
        "--quick",
        "--seconds",
        "0.001",
        "--rounds",
        "1",
        "--engines",
        "onnxruntime",
    ]
    scoreboard.main([str(tmp_path), "--loop", "--json", str(saved), *briefly])

    rows = Results.read(saved).models
    statuses = {name: row["onnxruntime"].status for name, row in rows.items()}
    assert statuses == {"wrong": "wrong", tiny_loop.NAME: "ok"}
    assert json.loads(saved.read_text())["versions"]["onnxruntime"] in capsys.readouterr().out


def test_a_folder_without_models_is_bad_usage(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        scoreboard.main([str(tmp_path)])
    assert "no model.onnx" in capsys.readouterr().err


def test_chart_compares_with_the_faster_peer_that_is_right():
    ours, slow, fast = (measured(run_ms=ms) for ms in (10.0, 40.0, 20.0))
    rows = {
        "<a>": {"ringlet": ours, "onnxruntime": slow, "openvino": fast},
        "b": {"ringlet": ours, "onnxruntime": slow, "openvino": measured(1.0, status="wrong")},
        "c": {"ringlet": Result("refuses"), "onnxruntime": slow},
    }
    bars = chart.speed_ups(Results("machine", 2, models=rows))
    assert bars == [(4.0, "b"), (2.0, "<a>")]
    assert {"<a>", "2.00"} <= {part.text for part in ElementTree.fromstring(chart.draw(bars))}
