"""What an export holds, who may open it, and its encryption in the format of the `age` program."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, Any, Literal, get_args

from bridge.errors import BridgeError

Format = Literal["json", "markdown", "md", "html"]  # `ExportOptions` spells md out
Part = Literal["content", "thinking", "tools", "diffs", "context", "rules"]


MISSING = (
    "Encryption needs the package pyrage, which is not installed; it has no build for Windows on ARM. "
    "Export without encryption and use the `age` program, or install cursor-bridge with an x64 Python."
)


def load_pyrage() -> Any:
    """Import pyrage, or raise a `BridgeError` that says what to do without it."""
    try:
        import pyrage
    except ImportError:
        raise BridgeError(MISSING) from None
    return pyrage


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


def write_export(chunks: Iterable[bytes], file: IO[bytes], options: ExportOptions, *, armored: bool = False) -> None:
    """Write `chunks`, encrypted if `options` ask for it."""
    if options.passphrase:
        # pyrage cannot stream to a passphrase.
        file.write(load_pyrage().passphrase.encrypt(b"".join(chunks), options.passphrase, armored=armored))
    elif options.recipients:
        pyrage, keys = load_pyrage(), [parse_recipient(key) for key in options.recipients]
        with tempfile.TemporaryFile() as plain:
            plain.writelines(chunks)
            plain.seek(0)
            sink = _ErrorKeepingWriter(file)
            try:
                pyrage.encrypt_io(plain, sink, keys, armored=armored)
            except pyrage.EncryptError as error:
                raise BridgeError(f"The export could not be encrypted: {error}. Check the recipients.") from error
            if sink.error:
                raise sink.error
    else:
        file.writelines(chunks)


class _ErrorKeepingWriter:
    """Keeps a write's error: pyrage buffers, and loses one that comes as it lets go of its last bytes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        if not self.error:
            try:
                self._file.write(data)
            except OSError as error:
                self.error = error
        return len(data)

    def flush(self) -> None:
        pass
