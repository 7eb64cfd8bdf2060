"""Builds native_application.c against the ONNX Runtime of this environment."""

import os
import subprocess
from pathlib import Path

from ringlet._package import find_onnxruntime

SOURCE = Path(__file__).with_name("native_application.c")
RUNTIME = Path(find_onnxruntime())
# Ringlet refuses a rank of hundreds as it runs, where ONNX Runtime has no limit.
MODEL = """main (int64[n] shape) => (float[1] y) <float[1] x = {3}, int64[1] flat = {-1}> {
  t = Reshape (x, shape)
  u = Add (t, t)
  y = Reshape (u, flat)
}"""


def compile_c(*words):
    folders = [*SOURCE.parents[2].glob(".deps/*/include"), Path("/usr/include")]
    includes = [f"-I{path}/onnxruntime{end}" for path in folders for end in ("/core/session", "")]
    subprocess.run([os.environ.get("CC", "cc"), *includes, *map(str, words)], check=True)


def build_linked(path, *flags):
    """Its references name the runtime's own version of each symbol."""
    library = path.with_name("libonnxruntime.so.1")
    if not library.exists():
        library.symlink_to(RUNTIME)
    compile_c(SOURCE, library, f"-Wl,-rpath,{path.parent}", "-o", path, *flags)
    return path
