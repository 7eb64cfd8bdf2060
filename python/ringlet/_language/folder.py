"""Finds a model's file and its configuration, in a folder or on the Hugging Face hub."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

from ringlet._errors import InvalidInput, InvalidModel
from ringlet._package import needing_extra

# What genai's builder, Optimum and the hub's ONNX repositories call the whole model.
_USUAL_FILES = [
    f"{folder}{name}"
    for folder in ("", "onnx/")
    for name in ("model.ringlet", "model.onnx", "decoder_model_merged.onnx")
]
_SUFFIXES = (".onnx", ".ringlet")
_ON_THE_HUB = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<part>.+))?")


class Folder:
    """A model's file, and the folder that has its tokenizer and configuration."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        path = Path(source)
        remote = isinstance(source, str) and _ON_THE_HUB.fullmatch(source)
        # Whatever starts in a folder that is here is a mistyped path, and is not sent anywhere.
        if remote and not Path(path.parts[0]).exists() and not _is_file(remote["repository"]):
            self.name = remote["repository"]
            path = _download(self.name, remote["part"] or "")
        elif path.exists():
            self.name = _name_of(Path(os.path.abspath(path)))
        else:
            raise InvalidInput(f"there is no file or folder {str(path)!r}")
        if path.is_dir():
            names = [str(file.relative_to(path)) for at in ("*", "*/*") for file in path.glob(at)]
            path /= _choose(names, str(source))
        self.file = Path(os.path.abspath(path))
        self.path = self.file.parent
        if self.path.name == "onnx" and not self.has("tokenizer.json"):
            self.path = self.path.parent

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def text(self, name: str) -> str:
        try:
            return (self.path / name).read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise InvalidModel(f"cannot read {name} in {str(self.path)!r}: {error}") from None

    def settings(self, name: str) -> dict[str, Any]:
        """Read a JSON file. One that is missing has no settings."""
        try:
            found = json.loads(self.text(name)) if self.has(name) else {}
        except (ValueError, RecursionError) as error:
            raise InvalidModel(f"{str(self.path / name)!r} is not JSON: {error}") from None
        if not isinstance(found, dict):
            raise InvalidModel(f"{str(self.path / name)!r} is not a JSON object")
        return found

    def model_setting(self, *keys: str) -> list[int]:
        """Every whole number under these keys, in any exporter's configuration."""
        config = self.settings("config.json")
        parts = [self.settings("genai_config.json").get("model"), config, config.get("text_config")]
        parts.append(self.settings("generation_config.json"))
        values = [part.get(key) for part in parts if isinstance(part, dict) for key in keys]
        lists = [value if isinstance(value, list) else [value] for value in values]
        return [number for numbers in lists for number in numbers if type(number) is int]

    def says_it_generates(self) -> bool:
        architectures = str(self.settings("config.json").get("architectures"))
        is_causal = "CausalLM" in architectures or "LMHeadModel" in architectures
        return self.has("tokenizer.json") and (is_causal or self.has("genai_config.json"))


def _is_file(name: str) -> bool:
    return name.endswith(_SUFFIXES)


def _name_of(path: Path) -> str:
    if path.is_dir():
        return path.name
    return path.parent.name if path.stem == "model" else path.stem


def _choose(names: Collection[str], where: str) -> str:
    """The one that is the model, of the files under a folder."""
    models = sorted(filter(_is_file, names))
    chosen = models if len(models) == 1 else [name for name in _USUAL_FILES if name in models]
    if chosen:
        return chosen[0]
    if models:
        raise InvalidInput(f"{where!r} has several models, so name one: {', '.join(models)}")
    raise InvalidInput(f"{where!r} has no ONNX file; export one with Optimum or genai's builder")


def _download(repository: str, part: str) -> Path:
    """Fetch one model, which `part` is or holds, and the small files that go with it."""
    with needing_extra("generate"):
        import huggingface_hub as hub

    try:
        try:
            names, is_offline = hub.list_repo_files(repository), False
        except Exception as failure:  # The hub's client has no one class for being out of reach.
            found = hub.try_to_load_from_cache(repository, "tokenizer.json")
            if not isinstance(found, str):
                raise failure from None
            root = Path(found).parent
            names, is_offline = [str(file.relative_to(root)) for file in root.rglob("*")], True
        if part not in names:
            prefix = f"{part.rstrip('/')}/" if part else ""
            inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
            part = prefix + _choose(inside, f"{repository}/{prefix}".rstrip("/"))
        if is_offline:
            return root / part
        folders = PurePosixPath(part).parents
        for name in names:
            is_small = name.endswith((".json", ".jinja")) and PurePosixPath(name).parent in folders
            if is_small or name.startswith((f"{part}_data", f"{part}.data")):
                hub.hf_hub_download(repository, name)
        return Path(hub.hf_hub_download(repository, part))
    except InvalidInput:
        raise
    except Exception as error:
        raise InvalidInput(f"{repository!r} is no folder, and the hub says: {error}") from error
