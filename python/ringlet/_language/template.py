"""Renders a model's chat template, in Jinja's sandbox and with the names that templates expect."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ringlet._errors import InvalidInput, InvalidModel
from ringlet._language.folder import Folder

# It marks an assistant's words for training, and renders as they are.
_GENERATION_TAG = re.compile(r"({%[-+]?\s*)(end)?generation(?=\s*[-+]?%})")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _source_in(folder: Folder, config: dict[str, Any]) -> str:
    if folder.has("chat_template.jinja"):
        return folder.text("chat_template.jinja")
    source = (folder.settings("chat_template.json") or config).get("chat_template")
    if isinstance(source, list):
        named = {each.get("name"): each.get("template") for each in source if type(each) is dict}
        source = named.get("default")
    return source if isinstance(source, str) else ""


class ChatTemplate:
    def __init__(self, folder: Folder) -> None:
        config = folder.settings("special_tokens_map.json")
        config |= folder.settings("tokenizer_config.json")
        tokens = {key: value for key, value in config.items() if key.endswith("_token")}
        texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in tokens.items()}
        self.named_tokens = {key: text for key, text in texts.items() if isinstance(text, str)}
        """Such as `eos_token`."""
        self.source = _source_in(folder, config)

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        plain = _GENERATION_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if true"), self.source)
        try:
            self._template = sandbox.from_string(plain, self.named_tokens)
        except (TemplateError, RecursionError, SyntaxError) as error:
            where = str(folder.path)
            raise InvalidModel(f"the chat template in {where!r} is wrong: {error}") from None

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """Give the text that the assistant's next message follows."""
        if not self.source:
            raise InvalidInput("the model has no chat template, so it takes text and not messages")
        try:
            return self._template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:  # A template is a program, and may fail in any way.
            raise InvalidInput(f"the chat template fails on these messages: {error}") from None
