"""Runs a model over the rows of a .npy file with Ray Data, and writes its outputs to a .npz file.

The model is compiled once, here. Each worker gets a pickle of it, and needs no access to its file.
It must have one input that needs a value, and a batch axis first in that and in every output.
"""

import argparse
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ringlet

# Ray reads these as it is imported. The second keeps a local cluster on the loopback interface.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
import ray.data

Batch = dict[str, NDArray[Any]]


class Predict:
    """Ray makes one of these in each worker, and calls it with one batch after another."""

    def __init__(self, model: ringlet.Model) -> None:
        self.model = model
        (self.input,) = (port.name for port in model.inputs if not port.has_default)

    def __call__(self, batch: Batch) -> Batch:
        return self.model.run({self.input: batch["data"]})


def predict(model: ringlet.Model, rows: NDArray[Any], workers: int, batch_size: int) -> Batch:
    """Return the model's outputs for all the rows, in their order, from the current cluster."""
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    blocks = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    results = ray.data.from_numpy(blocks).map_batches(
        Predict,
        fn_constructor_args=(model,),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=model.threads,
    )
    batches = list(results.iter_batches(batch_size=None))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@contextmanager
def local_cluster(cores: int) -> Iterator[None]:
    """Start a cluster on this machine, which talks to no other."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage statistics off, Ray asks the cloud providers' metadata services where it
        # is running, unless this file in the home folder tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home)
        with ray.init(
            address="local",
            num_cpus=cores,
            include_dashboard=False,
            object_store_memory=256 << 20,
        ):
            yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX model or a .ringlet file")
    parser.add_argument("rows", type=Path, help="a .npy file")
    parser.add_argument("output", type=Path, help="a .npz file")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()

    model = ringlet.load(arguments.model, threads=1)
    rows = np.load(arguments.rows)
    if len(rows) == 0:
        parser.error(f"{arguments.rows} has no rows")
    with local_cluster(cores=arguments.workers):
        outputs: dict[str, Any] = predict(model, rows, arguments.workers, arguments.batch_size)
    np.savez(arguments.output, **outputs)
    print(f"{len(rows)} rows: wrote {', '.join(outputs)} to {arguments.output}")


if __name__ == "__main__":
    main()
