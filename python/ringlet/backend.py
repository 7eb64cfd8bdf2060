"""Ringlet as an `onnx.backend`. This module needs the onnx package.

>>> outputs = ringlet.backend.prepare(model).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ringlet._errors import InvalidInput
from ringlet._model import Model, load

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A compiled model, whose inputs and outputs go by position."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a dict, a list or one array. The outputs can be read by position or by name."""
        results = self.model.run(inputs if isinstance(inputs, Mapping) else self._name(inputs))
        return self._outputs(*(results[port.name] for port in self.model.outputs))

    def _name(self, inputs: Any) -> dict[str, Any]:
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        ports = self.model.inputs
        if len(values) != len(ports):
            ports = tuple(port for port in ports if not port.has_default)
        if len(values) != len(ports):
            raise InvalidInput(f"the model takes {len(ports)} inputs, not {len(values)}")
        return {port.name: value for port, value in zip(ports, values, strict=True)}


class Backend(base.Backend):
    """Keyword arguments go to `ringlet.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise InvalidInput(f"the device must be 'CPU', not {device!r}")
        # ONNX's test runner passes a test's tolerances too.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return BackendRep(load(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on a list of arrays, at `opset_version` or else at the newest opset."""
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise InvalidInput(f"the node takes {len(names)} inputs, not {len(inputs)}")
        feed = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device, **kwargs).run(feed)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
