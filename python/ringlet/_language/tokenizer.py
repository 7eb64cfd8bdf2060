"""Turns prompts into tokens, and keeps whatever a message says from becoming a control token."""

import operator
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers

from ringlet._errors import InvalidInput, InvalidModel
from ringlet._language.folder import Folder
from ringlet._language.template import ChatTemplate

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system"}
_FIRST_SURROGATE = 0xD800  # No valid text has one, so they can stand in for other characters.
_USUAL_CHARACTERS_A_TOKEN = 16  # Few texts have more.


def _valid_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeError as error:
        raise InvalidInput(f"{what} is not valid Unicode: {error}") from None
    return text


def _valid_message(number: int, message: object) -> tuple[str, str]:
    """Give its role and its text, which may be in parts."""
    role = message.get("role") if isinstance(message, Mapping) else None
    if not isinstance(message, Mapping) or not isinstance(role, str) or role not in _ROLES:
        raise InvalidInput(f"message {number} must have a role, one of {', '.join(_ROLES)}")
    content, what = message.get("content"), f"the content of message {number}"
    if not isinstance(content, list):
        return _ROLES[role], _valid_text(content, what)
    if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
        raise InvalidInput(f"{what} may only have parts of type 'text'")
    return _ROLES[role], "\n".join(_valid_text(part.get("text"), what) for part in content)


class PromptTooLong(InvalidInput):
    """The context has no room for a prompt and what is to follow it."""


class Tokenizer:
    def __init__(self, folder: Folder) -> None:
        self.template = ChatTemplate(folder)
        text = folder.text("tokenizer.json")
        try:
            spec = tokenizers.Tokenizer.from_str(text)
            spec.padding = spec.truncation = None
            added = folder.settings("tokenizer.json").get("added_tokens") or []
            # Tags such as <think> are control tokens, but are shown.
            plain = [each["content"] for each in added if not each.get("special")]
            self._tags = [*filter(self._is_tag, plain)]
            spec.add_special_tokens(self._tags)
            self.compiled = spec.compile()
        except ValueError as error:
            raise InvalidModel(f"tokenizer.json in {str(folder.path)!r}: {error}") from None
        specials = {n: each for n, each in self.compiled.added_tokens.items() if each.special}
        self.controls = {each.content: number for number, each in specials.items()}
        self._control_texts = {number: text for text, number in self.controls.items()}
        longest_first = sorted(self.controls, key=len, reverse=True)
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        initials = sorted({ord(text[0]) for text in self.controls if text})
        self._masks = {initial: _FIRST_SURROGATE + i for i, initial in enumerate(initials)}
        self._unmasks = {mask: initial for initial, mask in self._masks.items()}

        self.hidden = {n for text, n in self.controls.items() if text not in self._tags}
        """The tokens that add no text to a completion."""
        self.ends = set(folder.model_setting("eos_token_id"))
        named_end = self.compiled.token_to_id(self.template.named_tokens.get("eos_token", ""))
        if named_end is not None:
            self.ends.add(named_end)

        # SentencePiece spells a character that it has no word for in tokens such as <0xE2>.
        spelt = {byte: self.compiled.token_to_id(f"<0x{byte:X}>") for byte in range(128, 256)}
        tokens = {byte: token for byte, token in spelt.items() if token is not None}
        self.fallback_tokens = tokens if tokens.keys() >= set("\ufffd".encode()) else {}
        self.fallback_bytes = {token: bytes([x]) for x, token in self.fallback_tokens.items()}

    def _is_tag(self, word: str) -> bool:
        """A template may write one whole, by its name, or from pieces as in '<|' + role + '|>'."""
        is_written = word in self.template.source or word in self.template.named_tokens.values()
        return bool(re.fullmatch(r"[<\[].+[>\]]" if is_written else r"<\|.+\|>", word))

    def encode(self, prompt: object, context: int) -> list[int]:
        """Give the tokens of text, messages or numbers, if they leave room in the context."""
        if isinstance(prompt, str):
            self._require_room(len(prompt), context)
            tokens = self.compiled.encode(_valid_text(prompt, "the prompt")).ids
        elif not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
            kind = type(prompt).__name__
            raise InvalidInput(f"a prompt is a str, or a list of messages or tokens, not {kind}")
        elif prompt and isinstance(prompt[0], Mapping):
            tokens = self._encode_messages(prompt, context)
        else:
            tokens = list(prompt) if len(prompt) >= context else [*map(self._valid_token, prompt)]
        if not tokens:
            raise InvalidInput("the prompt is empty")
        if len(tokens) >= context:
            raise PromptTooLong(
                f"the prompt has {len(tokens)} tokens, and the context is {context}"
            )
        return tokens

    def _valid_token(self, token: Any) -> int:
        number = operator.index(token) if hasattr(token, "__index__") else -1
        if not 0 <= number < 2**32 or self.compiled.id_to_token(number) is None:
            raise InvalidInput(f"the prompt has {token!r:.40}, which is not a token of this model")
        return number

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.compiled.get_vocab()))

    def _require_room(self, characters: int, context: int) -> None:
        """Refuse what cannot fit, without the time that tokenising it would take."""
        each = characters / context
        if each > _USUAL_CHARACTERS_A_TOKEN and each > self._longest_token:
            raise PromptTooLong(f"the prompt has {characters} characters, for {context} tokens")

    def _masked_message(self, role: str, content: str) -> dict[str, str]:
        """No control token can begin in the content, as each one's first character is masked."""
        content = content.translate(self._masks)
        for tag in self._tags if role == "assistant" else ():  # Templates look for these.
            content = content.replace(tag.translate(self._masks), tag)
        return {"role": role, "content": content}

    def _encode_messages(self, messages: Sequence[object], context: int) -> list[int]:
        if len(messages) >= context:
            raise PromptTooLong(f"there are {len(messages)} messages, for {context} tokens")
        valid = [_valid_message(*each) for each in enumerate(messages)]
        self._require_room(sum(len(content) for _, content in valid), context)
        masked = self.template.render([self._masked_message(*each) for each in valid])
        pieces = self._control_pattern.split(masked)  # Text and the template's controls, in turn.
        controls = [self.controls[piece] for piece in pieces[1::2]]
        text = _valid_text(masked.translate(self._unmasks), "what the chat template wrote")
        tokens = self.compiled.encode(text, add_special_tokens=False).ids
        if [token for token in tokens if token in self._control_texts] == controls:
            return tokens
        tokens = self._encode_as_text(pieces[0])
        for control, piece in zip(controls, pieces[2::2], strict=True):
            tokens += [control, *self._encode_as_text(piece)]
        return tokens

    def _encode_as_text(self, masked: str) -> list[int]:
        def plain(text: str) -> list[int]:
            encode = self.compiled.encode
            return encode(text, add_special_tokens=False, encode_special_tokens=True).ids

        # A vocabulary may have a control token as an ordinary word too. That is then spelt out.
        text = masked.translate(self._unmasks)
        tokens = []
        for token in plain(text):
            word = self._control_texts.get(token)
            is_unknown = (
                word == self.template.named_tokens.get("unk_token") and token not in self.ends
            )
            if word is None or is_unknown:
                tokens.append(token)
            else:
                tokens += [each for character in word for each in plain(character)]
        return tokens
