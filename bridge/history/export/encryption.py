"""The age format, which the stock `age` program opens."""

import tempfile
from collections.abc import Iterable
from typing import IO

from bridge.errors import BridgeError
from bridge.history.export.age import load_pyrage
from bridge.history.export.options import ExportOptions, parse_recipient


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
