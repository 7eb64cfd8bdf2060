"""Seeds, and the draws that each model counts for itself."""

import pickle

import numpy as np
import pytest

import ringlet
from casekit import parse
from harness import TARGETS, command, save


def noisy(attributes=""):
    """Draws twice in a row, once in each of two iterations, and once in a part compiled late."""
    return parse(
        f"""main (float[8] x, int64[k] axes) => (float[8] a, float[8] b, float[2, 8] c, float[] d)
        <int64 two = {{2}}, bool yes = {{1}}> {{
          a = RandomNormalLike <mean = 0.0 {attributes}> (x)
          b = RandomNormalLike <mean = 0.0 {attributes}> (x)
          c = Loop (two, yes) <body = step (int64 i, bool go) => (bool more, float[8] row) {{
            more = Identity (go)
            row = RandomUniformLike <low = 0.0 {attributes}> (x)
          }}>
          raised = Unsqueeze (x, axes)
          d = RandomUniformLike <low = 0.0 {attributes}> (raised)
        }}"""
    )


def draws(model):
    runs = [model.run({"x": np.zeros(8, "f"), "axes": [0]}) for _ in range(2)]
    return np.concatenate([value.ravel() for run in runs for value in run.values()])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("attributes", "seed"), [(", seed = 3.0", None), ("", 0), ("", 7)])
def test_a_seed_repeats_whatever_was_drawn_before(target, attributes, seed):
    first, second = (ringlet.load(noisy(attributes), target, seed=seed) for _ in range(2))
    wanted = draws(first)
    assert len(set(wanted)) == len(wanted)
    np.testing.assert_array_equal(draws(second), wanted)
    np.testing.assert_array_equal(draws(pickle.loads(pickle.dumps(first))), wanted)


def test_the_cpu_draws_the_numbers_of_the_reference():
    model = parse(
        """main () => (float[100003] a, float[37] b) {
          a = RandomNormal <shape = [100003], seed = 1.0> ()
          b = RandomUniform <shape = [37], seed = 2.0> ()
        }"""
    )
    got, wanted = (ringlet.load(model, target).run({}) for target in ("cpu", "reference"))
    np.testing.assert_allclose(got["a"], wanted["a"], rtol=2e-6, atol=1e-9)
    np.testing.assert_array_equal(got["b"], wanted["b"])


def test_the_seed_option_serves_only_operators_that_have_none():
    def share_alike(model, seeds):
        return np.mean(np.equal(*(draws(ringlet.load(model, seed=seed)) for seed in seeds)))

    assert share_alike(noisy(), [1, 2]) == 0
    assert share_alike(noisy(), [None, None]) == 0
    assert share_alike(noisy(", seed = 3.0"), [1, 2]) == 1


def test_the_command_takes_a_seed(tmp_path):
    path = save(tmp_path, "main () => (float[4] y) { y = RandomUniform<shape = [4]>() }")
    printed = [command("run", path, "--seed", seed).out for seed in (5, 5, 6)]
    assert printed[0] == printed[1] != printed[2]
