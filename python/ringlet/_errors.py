"""What Ringlet raises and warns with."""


class Error(Exception):
    """The base of Ringlet's errors. One of exactly this class is a fault in Ringlet."""


class InvalidModel(Error):
    """The file cannot be read as ONNX, or the model breaks ONNX's rules."""


class Unsupported(Error):
    """The model is valid, but Ringlet cannot run it."""


class InvalidInput(Error):
    """An input or an option has the wrong name, type or shape."""


class RunError(Error):
    """The model failed on these inputs. It can be run again."""


class ModelWarning(UserWarning):
    """The model bends ONNX's rules in a way that has one sensible meaning, and was repaired."""


# Tracebacks and pickles then give the public names.
for _public in (Error, InvalidModel, Unsupported, InvalidInput, RunError, ModelWarning):
    _public.__module__ = "ringlet"
