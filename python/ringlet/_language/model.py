"""A language model that takes a prompt and gives text."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from ringlet._errors import InvalidModel
from ringlet._language.completion import Completion
from ringlet._language.decoder import Context, Decoder
from ringlet._language.drafts import Drafts
from ringlet._language.folder import Folder
from ringlet._language.sampling import Sampling
from ringlet._model import Model, load
from ringlet._package import needing_extra
from ringlet._values import Array

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int]
Progress: TypeAlias = Callable[[int, int], object]

_UNSTATED_CONTEXT = 2048


class Generation(Iterator[str]):
    """The pieces of a text as they are written, from `LanguageModel.generate`."""

    __module__ = "ringlet"

    def __init__(self, completion: Completion, pieces: Generator[str, None, None]) -> None:
        self._completion = completion
        self._pieces = pieces

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """Stop early, and leave the cache for the next prompt. Dropping it does the same."""
        self._pieces.close()

    @property
    def prompt_tokens(self) -> list[int]:
        return list(self._completion.prompt)

    @property
    def tokens(self) -> list[int]:
        """Those that have been written so far, with the one that ended the text."""
        return list(self._completion.tokens)

    @property
    def finish_reason(self) -> Literal["stop", "length"] | None:
        return self._completion.finish_reason


class LanguageModel:
    """A decoder with its tokenizer and chat template. Any number of threads may use it at once.

    `source` is a folder from onnxruntime-genai's builder or from Optimum, a file in one, or a name
    on the Hugging Face hub. `options` are those of `ringlet.load`. With `drafts`, text that repeats
    what came before is written several tokens at a step.
    """

    __module__ = "ringlet"

    model: Model
    context_length: int
    """The most tokens that a prompt and its completion may have together."""

    def __init__(
        self, source: str | os.PathLike[str], *, drafts: bool = True, **options: Any
    ) -> None:
        folder = Folder(source)
        if not folder.has("tokenizer.json"):
            raise InvalidModel(f"{str(folder.path)!r} has no tokenizer.json")
        options.setdefault("last_logits", not drafts)
        self._adopt(folder, load(folder.file, **options), drafts)

    @classmethod
    def _of(cls, folder: Folder, model: Model) -> "LanguageModel":
        adopted = cls.__new__(cls)
        adopted._adopt(folder, model, drafts=False)
        return adopted

    def _adopt(self, folder: Folder, model: Model, drafts: bool) -> None:
        with needing_extra("generate"):
            from ringlet._language.tokenizer import Tokenizer

        self.model = model
        self._decoder = Decoder(model)
        self._tokenizer = Tokenizer(folder)
        stated = folder.model_setting("context_length", "max_position_embeddings", "n_positions")
        self.context_length = next((length for length in stated if length > 0), _UNSTATED_CONTEXT)
        self._drafts = drafts and self._decoder.gives_all_logits and not self._decoder.mixes_tokens
        self._idle: deque[Context] = deque(maxlen=1)  # That of the last generation to end.

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        frequency_penalty: float = 0,
        presence_penalty: float = 0,
        ignore_eos: bool = False,
        progress: Progress | None = None,
    ) -> Generation:
        """Continue a text or a list of tokens, or answer a list of messages, a piece at a time.

        A message is a dict with a "role" and a "content". The text ends at the model's own end,
        before any of the strings in `stop`, after `max_tokens`, or when the context is full.

        What the prompt shares with the last one and its answer is not read again. For the rest,
        `progress(tokens_read, tokens_in_all)` is called before each chunk and after the last.
        """
        sampling = Sampling(
            max_tokens, temperature, top_k, top_p, seed, stop,
            frequency_penalty, presence_penalty, ignore_eos,
        )  # fmt: skip
        completion = self._begin(prompt, sampling, self.context_length)
        return Generation(completion, self._write(completion, progress))

    def _begin(self, prompt: Prompt, sampling: Sampling, context: int) -> Completion:
        tokens = self._tokenizer.encode(prompt, context)
        is_reply = not isinstance(prompt, str) and isinstance(prompt[0], Mapping)
        return Completion(self._tokenizer, tokens, sampling, context, is_reply)

    def _write(
        self, completion: Completion, progress: Progress | None
    ) -> Generator[str, None, None]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = Context(self._decoder)
        with suppress(GeneratorExit):
            yield from self._write_with(context, completion, progress or (lambda *_: None))
        self._idle.append(context)  # After an error, its tokens may not be those of its stream.

    def _write_with(
        self, context: Context, completion: Completion, progress: Progress
    ) -> Iterator[str]:
        text = list(completion.prompt)
        context.keep_start_of(text)
        drafts = Drafts(text)
        while completion.finish_reason is None:
            draft: list[int] = []
            has_read = len(context.tokens) == len(text) - 1 != self._decoder.rotation_switch
            if has_read and completion.tokens:
                if self._drafts and context.can_rewind:
                    draft = drafts.guess(completion.room - len(completion.tokens) - 1)
                logits = context.read(text[-1:] + draft, 1 + len(draft))
            else:
                logits = self._read_rest(context, text, progress)
            if len(logits) <= len(draft):  # The model gives only its last position's, unannounced.
                self._drafts = False
                context.keep(len(text) - 1)
                continue
            for scores, guess in zip(logits, [*draft, None], strict=True):
                piece = completion.advance(scores)
                text.append(completion.tokens[-1])
                if piece:
                    yield piece
                if text[-1] != guess or completion.finish_reason:
                    break
            if draft:
                context.keep(len(text) - 1)

    def _read_rest(self, context: Context, text: list[int], progress: Progress) -> Array:
        logits = None
        while logits is None:
            progress(len(context.tokens), len(text))
            logits = context.read_chunk(text)
        progress(len(text), len(text))
        return logits[None]

    def __repr__(self) -> str:
        return f"<ringlet.LanguageModel with a context of {self.context_length} tokens>"
