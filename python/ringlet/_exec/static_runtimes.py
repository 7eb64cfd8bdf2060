"""Finds the command's files that have ONNX Runtime inside them, which no hook reaches."""

import mmap
import shutil
from contextlib import suppress
from pathlib import Path

MARK = b"Exiting due to terminate flag being set to true"  # Even a minimal build has this.
REACHABLE = ("libonnxruntime.", "libonnxruntime-", "onnxruntime_pybind11_state.")


def _holds_runtime(path: Path) -> bool:
    with suppress(OSError, ValueError), path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return content[:4] == b"\x7fELF" and content.find(MARK) >= 0
    return False


def static_runtimes(folder: Path, program: str) -> list[Path]:
    """Each process left links to its large files, but a wholly static program cannot."""
    links = [*folder.glob("*.loaded"), Path(shutil.which(program) or program)]
    files = sorted({link.resolve() for link in links})
    return [path for path in files if not path.name.startswith(REACHABLE) and _holds_runtime(path)]
