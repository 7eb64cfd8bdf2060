"""Each folder of src/ includes only itself and the folders above it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["support", "ir", "reference", "onnx", "passes", "runtime", "lower", "cpu", "gpu"]
LAYERS += ["api", "tools", "provider", "preload", "cli"]


def includes(folder, pattern=r'#\s*include\s+"([^"]+)"'):
    """Each source file under a folder, with each header that it names."""
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".cpp", ".hpp", ".h", ".inc"):
            for header in re.findall(pattern, path.read_text()):
                yield path.relative_to(ROOT).as_posix(), header


def test_every_folder_has_a_place_in_the_order():
    assert sorted(path.name for path in (ROOT / "src").iterdir()) == sorted(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_folder_includes_only_those_above_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    found = list(includes(ROOT / "src" / layer))
    assert found
    assert [pair for pair in found if pair[1].split("/")[0] not in [*allowed, "hwy"]] == []


def test_python_module_uses_only_the_c_interface():
    found = includes(ROOT / "python", r'#include [<"](\w+/[^>"]+)')
    ours = {header for _, header in found if header.split("/")[0] not in ("nanobind", "numpy")}
    assert ours == {"ringlet/ringlet.h"}


@pytest.mark.parametrize(
    ("library", "file"), [("CLI", "src/cli/arguments.cpp"), ("nlohmann", "src/tools/json.cpp")]
)
def test_slow_header_is_confined_to_one_file(library, file):
    assert [path for path, _ in includes(ROOT / "src", rf"#include <({library})/")] == [file]
