"""What an export holds and who may open it."""

from dataclasses import dataclass, field
from typing import get_args

from bridge.errors import BridgeError
from bridge.export.document import Format, Part

FORMATS: tuple[Format, ...] = get_args(Format)
PARTS: tuple[Part, ...] = get_args(Part)


@dataclass(frozen=True, slots=True)
class Options:
    format: Format = "json"
    omit: frozenset[Part] = frozenset()
    redact: bool = True
    anonymize_paths: bool = False
    passphrase: str | None = field(default=None, repr=False)
    recipients: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise BridgeError(f"{self.format!r} is not an export format. Choose from {', '.join(FORMATS)}.")
        if unknown := sorted(map(repr, self.omit.difference(PARTS))):
            raise BridgeError(f"{unknown[0]} is not a part of an export. Choose from {', '.join(PARTS)}.")
        if self.passphrase == "":
            raise BridgeError("The passphrase is empty. Give one, or encrypt to a recipient.")
        if self.passphrase and self.recipients:
            raise BridgeError("age encrypts to a passphrase or to recipients, not both. Choose one.")

    @property
    def is_encrypted(self) -> bool:
        return bool(self.passphrase or self.recipients)
