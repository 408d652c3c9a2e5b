"""Runs every piece of text in a record through redaction and anonymising."""

import re
from functools import cache, lru_cache
from typing import Any, Literal, TypeVar, get_origin

import msgspec

from bridge.base.redact import MARK, redact
from bridge.cursor.context.types import Content, PartRef
from bridge.history.export.anonymize import anonymizer
from bridge.history.export.options import ExportOptions
from bridge.history.export.text import without_escapes
from bridge.history.export.user_names import PERSON_KEYS

T = TypeVar("T")

SHORT = 256  # paths, names and keys, which come again and again
_PERSON_HINT = re.compile(PERSON_KEYS, re.IGNORECASE)
_SECRET_HINT = re.compile(r"secret|token|pass|pw|key|credential|auth|salt|cookie", re.IGNORECASE)


class Scrubber:
    """Redacts and anonymises every text in a value. It walks all fields, so that a new one cannot be forgotten."""

    def __init__(self, options: ExportOptions, workspace: str | None = None) -> None:
        self._redacts = options.redact
        self._anonymize = anonymizer(workspace) if options.anonymize_paths else None
        self._short_text = lru_cache(maxsize=4096)(self._text)

    def __call__(self, value: T) -> T:
        """Return the value scrubbed. Records are changed in place."""
        return self._walk(value) if self._redacts or self._anonymize else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._short_text(value) if len(value) <= SHORT else self._text(value)
        if isinstance(value, list | tuple):
            return [self._walk(item) for item in value]
        if isinstance(value, dict):
            return {self._walk(name): self._named(name, item) for name, item in value.items()}
        if isinstance(value, Content):
            return self._content(value)
        if isinstance(value, msgspec.Struct):
            for name in _scrubbed_fields(type(value)):
                if item := getattr(value, name):
                    setattr(value, name, self._walk(item))
        return value

    def _content(self, content: Content) -> Content:
        """Scrub a message's words, dropping the rich text if they held a secret.

        Rich text cuts the same words into nodes, where a secret of several lines would go unseen.
        """
        text = self._walk(content.text)
        has_lost_secret = text.count(MARK) > (content.text or "").count(MARK) if text else False
        return Content(text, None if has_lost_secret else self._walk(content.rich_text))

    def _named(self, name: str, value: Any) -> Any:
        """Scrub a value in the light of its key.

        In {"password": "…"}, only the name gives the secret away. So it is with the user in {"owner": "…"}.
        """
        value = self._walk(value)
        if self._anonymize and isinstance(value, str) and len(value) <= SHORT and _PERSON_HINT.fullmatch(name):
            value = self._anonymize(f"user: {value}").removeprefix("user: ")
        if self._redacts and isinstance(value, str) and MARK not in value and _SECRET_HINT.search(name):
            pair = msgspec.json.encode({name: value}).decode()
            return value if redact(pair) == pair else MARK
        return value

    def _text(self, text: str) -> str:
        if "\x1b" in text or "\x9b" in text:
            # Colour codes can split a secret or run into its start. They stay only if nothing hides among them.
            plain = without_escapes(text)
            if (cleaned := self._clean(plain)) != plain:
                text = cleaned
        return self._clean(text)

    def _clean(self, text: str) -> str:
        if self._redacts:
            text = redact(text)
        return self._anonymize(text) if self._anonymize else text


@cache
def _scrubbed_fields(kind: type[msgspec.Struct]) -> tuple[str, ...]:
    """Return the names of a record's fields that can hold free text.

    Not the fixed words of the format, which a user's name might match, nor the parts, which hold only those.
    """
    fields = msgspec.structs.fields(kind)
    return tuple(each.name for each in fields if get_origin(each.type) is not Literal and each.type != list[PartRef])
