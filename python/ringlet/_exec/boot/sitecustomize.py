"""What `ringlet exec` has every Python process start with.

It waits for `onnxruntime` to be imported, and until then imports nothing itself. The Python may be
much older than Ringlet supports, and must still start.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
SETTINGS = os.environ.get("RINGLET_EXEC")
PACKAGE = "_ringlet_exec"  # Ringlet's folder, without the __init__.py that needs NumPy and _core.


def start(settings_text: str) -> None:
    import contextlib
    import importlib
    import json

    settings = {"folder": os.environ.get("RINGLET_EXEC_FOLDER"), **json.loads(settings_text)}
    try:
        package = sys.modules[PACKAGE] = type(sys)(PACKAGE)
        package.__path__ = [os.path.dirname(os.path.dirname(HERE))]
        importlib.import_module(PACKAGE + "._exec.sessions").install_for_command(**settings)
    except Exception as error:
        path = f"{settings['folder']}/{os.getpid()}.note"
        with contextlib.suppress(OSError), open(path, "w", errors="replace") as note:
            note.write(f"{sys.executable} cannot load Ringlet: {type(error).__name__}: {error}")


class Finder:
    """Finds `onnxruntime` as the other finders would, and starts Ringlet once it has loaded."""

    def __init__(self, settings: str) -> None:
        self.settings = settings
        self.is_searching = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "onnxruntime" or self.is_searching:
            return None
        self.is_searching = True
        try:
            specs = (
                f.find_spec(name, path, target) for f in sys.meta_path if hasattr(f, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self.is_searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self.follow(spec.loader)
        return spec

    def follow(self, loader: "Any") -> None:
        load = loader.exec_module

        def load_and_start(module: "ModuleType") -> None:
            load(module)
            if module.__name__ == "onnxruntime" and PACKAGE not in sys.modules:
                start(self.settings)

        loader.exec_module = load_and_start


def run_hidden_sitecustomize() -> None:
    """Import the module of this name that Python would have found, if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if SETTINGS and "onnxruntime" in sys.modules:
    start(SETTINGS)
elif SETTINGS:
    sys.meta_path.insert(0, Finder(SETTINGS))
run_hidden_sitecustomize()
