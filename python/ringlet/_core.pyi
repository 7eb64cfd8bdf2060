from collections.abc import Callable
from typing import Any, TypeAlias

# The name, the element type's number, the shape, is_sequence, is_optional and has_default.
_Port: TypeAlias = tuple[str, int, tuple[int | str | None, ...] | None, bool, bool, bool]

version: str
dtype_names: tuple[str, ...]

class Model:
    def __init__(
        self,
        source: bytes,
        is_path: bool,
        target: str,
        threads: int,
        precision: str,
        strict: bool,
        /,
    ) -> None: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def metadata(self) -> dict[str, str]: ...
    def warnings(self) -> list[str]: ...
    def threads(self) -> int: ...
    def late_compilations(self) -> int: ...
    def run(
        self,
        values: dict[str, Any],
        prepare: Callable[[int, Any], Any],
        restore: Callable[[int, list[int], Any], Any],
        /,
    ) -> dict[str, Any]: ...
