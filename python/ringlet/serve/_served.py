"""The models of a server. All are loaded before it starts, and a client can only name one."""

import os
import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from starlette.requests import Request

from ringlet._errors import ModelWarning, Unsupported
from ringlet._language.folder import Folder
from ringlet._language.model import LanguageModel
from ringlet._model import load
from ringlet.serve._gate import Exchange
from ringlet.serve._limits import Limits, Refusal
from ringlet.serve._merging import Merger
from ringlet.serve._metrics import Metrics
from ringlet.serve._queue import Queue
from ringlet.serve._scheduler import Scheduler
from ringlet.serve._sequences import Sequences


class Served:
    def __init__(
        self,
        source: str | os.PathLike[str],
        options: dict[str, Any],
        state: Mapping[str, str],
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        folder = Folder(source)
        self.name, self.limits = folder.name, limits
        self.model = load(folder.file, **options)

        self.language: tuple[LanguageModel, Scheduler] | None = None
        try:
            if folder.has("tokenizer.json"):
                language = LanguageModel._of(folder, self.model)
                scheduler = Scheduler(self.name, language._decoder, limits.max_batch, metrics)
                self.language = language, scheduler
        except Unsupported as error:
            if folder.says_it_generates():
                warnings.warn(
                    f"{self.name} takes only tensors: {error}", ModelWarning, stacklevel=1
                )

        self.merger = Merger(self.model)
        self.queue = Queue(
            self.model.threads, limits.max_batch, metrics.batch.labels(self.name).observe
        )
        names = [port.name for port in self.model.outputs]
        self.state = {
            a: b for a, b in state.items() if any(x == a or fnmatchcase(x, a) for x in names)
        }
        """Those of the given pairs that are this model's."""
        self.sequences = Sequences(
            self.model, self.state, self.merger.input_axes, self.queue, limits
        )
        metrics.sequences.labels(self.name).set_function(
            lambda: len(self.sequences) + (len(self.language[1]) if self.language else 0)
        )

    def describe(self) -> str:
        if self.language:
            language = self.language[0]
            context = min(language.context_length, self.limits.max_context)
            how = "in one batch" if language._decoder.can_batch else "in turns"
            return f"{self.name}: completions of up to {context} tokens, {how}"
        text = f"not batched, as {self.merger.obstacle}" if self.merger.obstacle else "batched"
        links = [f"{output!r} feeds {fed!r}" for output, fed in self.sequences.links.items()]
        if links:
            text += f"; in a sequence {', '.join(links[:3])}{' and so on' * (len(links) > 3)}"
        return f"{self.name}: {text}"

    def close(self) -> None:
        self.queue.close()
        if self.language:
            self.language[1].close()


def find_model(request: Request, name: str) -> Served:
    models: dict[str, Served] = request.app.state.models
    if name not in models:
        message = f"there is no model {name!r:.200}; the server has {', '.join(models)}"
        raise Refusal(404, message, "model_not_found")
    Exchange.of(request).model = name
    return models[name]
