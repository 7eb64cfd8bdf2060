"""Write the first inputs of each fuzz target, from Ringlet's cases and ONNX's node tests.

python tests/fuzz/make_seeds.py OUT     OUT/TARGET/NAME; needs ringlet and tests/cases on its path
"""

import io
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import casekit
import make_cases
import ringlet

LARGEST = 8192
Seeds = Iterator[tuple[str, bytes]]


def case_models() -> Seeds:
    for builder in make_cases.VALID + make_cases.INVALID:
        yield builder.__name__, builder(casekit.Draw(builder.__name__)).model.SerializeToString()


def operator_models() -> Seeds:
    """One for each set of operators and attributes. Small operands become constants."""
    seen = set()
    for case in load_model_tests(kind="node"):
        graph = case.model.graph
        kind = [(n.op_type, len(n.input), [(a.name, a.s) for a in n.attribute]) for n in graph.node]
        if "expanded" in case.name or repr(kind) in seen:
            continue
        seen.add(repr(kind))
        for declared, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.nbytes <= 512:
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
                graph.input.remove(declared)
        yield case.name, case.model.SerializeToString()


def saved_models() -> Seeds:
    weighted = casekit.parse(
        "main (float[n,32] x) => (float[n,32] y) { y = MatMul (x, w) }",
        w=casekit.Draw("w")(32, 32),
    )
    valid = {builder.__name__ for builder in make_cases.VALID}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved")
        for name, model in [*case_models(), ("weighted", weighted.SerializeToString())]:
            if name in valid or name == "weighted":
                ringlet.load(model).save(path)
                yield name, path.read_bytes()


def functions() -> Seeds:
    for path in sorted(Path(__file__).parents[1].glob("passes/*.ir")):
        for number, text in enumerate(re.findall(r"(?ms)^function.*?^}", path.read_text())):
            yield f"{path.stem}_{number}", text.encode()


def arrays() -> Seeds:
    table = np.arange(6).reshape(2, 3)
    values = [table.astype(code) for code in ("?", "<f4", ">i8", ">c8", "<f2", "<U3", ">U2", "S4")]
    for number, value in enumerate([*values, np.asfortranarray(table), np.float32(1), table[:0]]):
        for write in (np.save, np.savez, np.savez_compressed):
            file = io.BytesIO()
            write(file, value)
            yield f"{write.__name__}_{number}", file.getvalue()


def main(out: Path) -> None:
    warnings.simplefilter("ignore")
    models = [*case_models(), *operator_models()]
    models = [(name, model) for name, model in models if len(model) <= LARGEST]
    seeds = {
        "onnx": models,
        "run": models,
        "saved": saved_models(),
        "text": functions(),
        "npy": arrays(),
    }
    for target, files in seeds.items():
        (out / target).mkdir(parents=True, exist_ok=True)
        for name, content in files:
            (out / target / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
