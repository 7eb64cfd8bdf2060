"""What a server will take on, and how it says no."""

from dataclasses import dataclass, fields

from ringlet._errors import InvalidInput

PATIENCE = 60  # Seconds for a client to send its body, or to take a piece of its answer.
RUN_TIMEOUT = 60  # Seconds for one run, unless the model is given a `timeout`.


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_body: int = 32 << 20
    """Bytes in the body of a request, compressed or not."""
    max_queue: int = 128
    """Requests that are being read, waiting, running or being answered, over all the models."""
    max_batch: int = 16
    """Rows that one run merges, or completions that one step advances."""
    max_context: int = 8192
    """Tokens in a prompt and its completion, if the model's own context is no shorter."""
    max_sequences: int = 256
    """Open sequences of each stateful model."""
    sequence_timeout: float = 60
    """Seconds for which an idle sequence is kept."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = 0 if field.name == "max_sequences" else 1 if field.type is int else 0.001
            if (
                not isinstance(value, int if field.type is int else int | float)
                or not value >= least
            ):
                raise InvalidInput(f"{field.name} must be at least {least}, not {value!r}")


class Refusal(Exception):
    """Becomes a response with this status. `code` is for OpenAI's clients."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code
