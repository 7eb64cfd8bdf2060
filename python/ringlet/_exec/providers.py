"""The lists of providers that an application asks for, and that it is shown."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

import onnxruntime

from .._registration import get_ep_name

RINGLET, CPU = get_ep_name(), "CPUExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"
# Azure's is in every stock build, and so in many lists, but it runs none of a model's nodes.
NOT_ACCELERATORS = {"AzureExecutionProvider"}

Pairs = list[tuple[str, Mapping[str, object]]]


class StandIn(str):
    """Ringlet's name, which also equals that of the provider that would have been first.

    Applications check that they got the provider that they asked for, and give up if not.
    """

    displaced: str

    def __eq__(self, other: object) -> bool:
        return other in (RINGLET, self.displaced)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (RINGLET,)

    __hash__ = str.__hash__


class Providers(list[str]):
    """A session's providers, which also equal the list that it would have had without Ringlet."""

    def __init__(self, others: list[str]) -> None:
        first = StandIn(RINGLET)
        first.displaced = others[0]
        super().__init__([first, *others])

    def __eq__(self, other: object) -> bool:
        return other in (self[:], self[1:])

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


def as_pairs(providers: Any, provider_options: Any) -> Pairs:
    """The application's providers, in whichever form, each with its options."""
    if providers is None:
        return []
    if provider_options is None:
        return [(each, {}) if isinstance(each, str) else each for each in providers]
    return list(zip(providers, provider_options, strict=True))


def preferred(names: Iterable[str]) -> list[str]:
    """Those that come before the CPU provider, and before Ringlet."""
    return list(takewhile(lambda name: name not in (CPU, RINGLET), names))


def accelerators(names: Iterable[str]) -> list[str]:
    """The preferred ones that this ONNX Runtime has. Only a session shows whether they work."""
    known = {device.ep_name for device in onnxruntime.get_ep_devices()}
    known.update(onnxruntime.get_available_providers())
    return [name for name in preferred(names) if name in known - NOT_ACCELERATORS]


def has_migraphx() -> bool:
    return MIGRAPHX in onnxruntime.capi._pybind_state.get_available_providers()


def _available_with_migraphx() -> list[str]:
    return [MIGRAPHX, *onnxruntime.capi._pybind_state.get_available_providers()]


def offer_migraphx() -> None:
    """List MIGraphX's provider as available. Applications look before they ask."""
    if not has_migraphx():
        onnxruntime.get_available_providers = _available_with_migraphx
