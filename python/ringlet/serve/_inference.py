"""The routes of the Open Inference Protocol, version 2."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ringlet import _core
from ringlet._errors import InvalidInput
from ringlet._values import Array, Port
from ringlet.serve._errors import json_response
from ringlet.serve._gate import Exchange
from ringlet.serve._limits import Refusal
from ringlet.serve._queue import Values
from ringlet.serve._served import Served, find_model
from ringlet.serve._tensors import (
    InferenceRequest,
    Output,
    Parameters,
    describe,
    read_inputs,
    tensors_of,
    write_message,
)

_VERSION = "1"  # A model has only the one.
_NO_PARAMETERS = Parameters()


def _model_of(request: Request) -> Served:
    served = find_model(request, request.path_params["name"])
    if request.path_params.get("version", _VERSION) != _VERSION:
        raise Refusal(404, f"{served.name} has only version {_VERSION}")
    return served


async def _live(_: Request) -> Response:
    return json_response({"live": True})


async def _ready(_: Request) -> Response:
    return json_response({"ready": True})


async def _server_metadata(_: Request) -> Response:
    extensions = ["binary_tensor_data", "sequence", "model_configuration"]
    return json_response({"name": "ringlet", "version": _core.version, "extensions": extensions})


async def _index(request: Request) -> Response:
    names = request.app.state.models
    return json_response([{"name": name, "version": _VERSION, "state": "READY"} for name in names])


async def _model_ready(request: Request) -> Response:
    return json_response({"name": _model_of(request).name, "ready": True})


def _metadata_of(served: Served) -> dict[str, Any]:
    return {
        "name": served.name,
        "versions": [_VERSION],
        "platform": "onnx_onnxv1",
        "inputs": [
            x for port in served.model.inputs if not port.has_default for x in describe(port)
        ],
        "outputs": [x for port in served.model.outputs for x in describe(port)],
    }


async def _model_metadata(request: Request) -> Response:
    return json_response(_metadata_of(_model_of(request)))


async def _model_configuration(request: Request) -> Response:
    """As Triton's tools read it. A max_batch_size of 0 says that the shapes are whole."""
    served = _model_of(request)
    metadata = _metadata_of(served)
    config = {"name": served.name, "platform": metadata["platform"], "max_batch_size": 0}
    for side in ("input", "output"):
        config[side] = [
            {
                "name": each["name"],
                "data_type": "TYPE_" + each["datatype"].replace("BYTES", "STRING"),
                "dims": each["shape"],
            }
            for each in metadata[f"{side}s"]
        ]
    return json_response(config)


def _split_body(request: Request) -> tuple[InferenceRequest, memoryview]:
    body = Exchange.of(request).body
    length = request.headers.get("inference-header-content-length", str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
        raise InvalidInput(f"Inference-Header-Content-Length is {length!r}, of {len(body)} bytes")
    header = InferenceRequest.model_validate_json(body[: int(length)])
    return header, memoryview(body)[int(length) :]


def _port_of(output: Output, ports: list[Port]) -> Port:
    for port in ports:
        has_parts = port.is_sequence or port.key_dtype is not None
        if port.name == output.name or (has_parts and port.name == output.name.rpartition(".")[0]):
            return port
    names = ", ".join(repr(port.name) for port in ports)
    raise InvalidInput(f"there is no output {output.name!r:.200}; the model gives {names}")


def _chosen_tensors(
    wanted: list[tuple[Output, Port]], values: Values, are_binary: bool
) -> list[tuple[str, Array, bool]]:
    chosen = {}
    for output, port in wanted:
        is_binary = (output.parameters or _NO_PARAMETERS).binary_data
        for name, array in tensors_of(port, values[port.name]).items():
            if output.name in (name, port.name):
                chosen[name] = name, array, are_binary if is_binary is None else is_binary
    return list(chosen.values())


async def _infer(request: Request) -> Response:
    served = _model_of(request)
    asked, binary = _split_body(request)
    parameters = asked.parameters or _NO_PARAMETERS
    inputs = read_inputs(asked, binary, served.model.inputs)
    fed_back = served.sequences.links if parameters.sequence_id else {}
    ports = [port for port in served.model.outputs if port.name not in fed_back]
    outputs = {each.name: each for each in asked.outputs or [Output(name=x.name) for x in ports]}
    wanted = [(output, _port_of(output, ports)) for output in outputs.values()]

    if parameters.sequence_id:
        values = await served.sequences.run(parameters, inputs)
    elif parameters.sequence_start or parameters.sequence_end:
        raise InvalidInput("sequence_start and sequence_end need a sequence_id that is not 0")
    else:
        group, rows = served.merger.group_of(inputs)
        values = await served.queue.run(group, inputs, rows, served.merger.run)

    header = {"model_name": served.name, "model_version": _VERSION}
    header |= {} if asked.id is None else {"id": asked.id}
    tensors = _chosen_tensors(wanted, values, parameters.binary_data_output)
    body, headers = write_message(header, "outputs", tensors)
    return Response(body, headers=headers)


# The name of a model from the hub has a slash.
_MODELS = ["/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}"]
ROUTES = [
    *(Route(f"{model}/infer", _infer, methods=["POST"]) for model in _MODELS),
    *(Route(f"{model}/ready", _model_ready) for model in _MODELS),
    *(Route(f"{model}/config", _model_configuration) for model in _MODELS),
    *(Route(model, _model_metadata) for model in _MODELS),
    Route("/v2", _server_metadata),
    Route("/v2/health/live", _live),
    Route("/v2/health/ready", _ready),
    Route("/health", _ready),
    Route("/v2/repository/index", _index, methods=["POST"]),
]
