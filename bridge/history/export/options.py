"""What an export holds and who may open it."""

from dataclasses import dataclass, field
from typing import Any, get_args

from bridge.errors import BridgeError
from bridge.history.export.age import load_pyrage
from bridge.history.export.document import Format, Part

FORMATS: tuple[Format, ...] = ("json", "markdown", "html")
PARTS: tuple[Part, ...] = get_args(Part)


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """An export's format, parts, scrubbing and encryption. A bad choice raises a `BridgeError`."""

    format: Format = "json"
    omit: frozenset[Part] = frozenset()
    redact: bool = True
    anonymize_paths: bool = False
    passphrase: str | None = field(default=None, repr=False)
    recipients: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.format == "md":
            object.__setattr__(self, "format", "markdown")
        if self.format not in FORMATS:
            raise BridgeError(f"{self.format!r} is not an export format. Choose from {', '.join(FORMATS)}.")
        if unknown := sorted(map(repr, self.omit.difference(PARTS))):
            raise BridgeError(f"{unknown[0]} is not a part of an export. Choose from {', '.join(PARTS)}.")
        if self.passphrase == "":
            raise BridgeError("The passphrase is empty. Give one, or encrypt to a recipient.")
        if self.passphrase and self.recipients:
            raise BridgeError("age encrypts to a passphrase or to recipients, not both. Choose one.")
        if self.passphrase:
            load_pyrage()  # before any work is done
        for key in self.recipients:
            parse_recipient(key)

    @property
    def is_encrypted(self) -> bool:
        """Whether it has a passphrase or a recipient."""
        return bool(self.passphrase or self.recipients)


def parse_recipient(key: str) -> Any:
    """Return pyrage's recipient for an age or SSH public key, or raise a `BridgeError`."""
    key, pyrage = key.strip(), load_pyrage()
    kind = pyrage.ssh if key.startswith("ssh-") else pyrage.x25519
    try:
        return kind.Recipient.from_str(key)
    except pyrage.RecipientError:
        # Never echoed: it may be a private key pasted by mistake.
        raise BridgeError(
            "A recipient is not a public key. Give one that starts with age1, ssh-ed25519 or ssh-rsa; "
            "`age-keygen -y KEY_FILE` prints yours."
        ) from None
