"""Keeps the bot's token outside the config: in the OS keyring, or else in an owner-only file."""

import logging
import os
import re
from pathlib import Path

from pydantic import SecretStr

from bridge.base.paths import APP, atomic_file, config_dir, private_dir
from bridge.errors import BridgeError, SetupError

log = logging.getLogger(__name__)

ACCOUNT = "discord-token"


def token_file() -> Path:
    """Return the path of the file that holds the token when the keyring cannot."""
    return config_dir() / "token"


def clean_token(pasted: str) -> SecretStr:
    """Drop what gets pasted along with a token. Whatever else could not go into an HTTP header is a ValueError."""
    token = re.sub(r"^[\s\ufeff\u200b\"']*(?:Bot\s+)?|[\s\u200b\"']+$", "", pasted)
    if not re.fullmatch(r"[!-~]*", token):
        raise ValueError("has a space or a stray character inside; copy it again from the Bot page of your application")
    return SecretStr(token)


def keep_private(path: Path) -> None:
    """Make a file that holds the token owner-only, and say so if it was not."""
    if os.name != "posix" or not path.stat().st_mode & 0o077:
        return
    try:
        path.chmod(0o600)
    except OSError as error:
        raise SetupError(
            f"{path} holds the bot token, is open to other users and cannot be made private ({error.strerror});"
            " take the token out of it and run `cursor-bridge setup`."
        ) from None
    log.warning(
        "%s holds the bot token and was open to other users. It is owner-only now;"
        " if you share this machine, reset the token.",
        path,
    )


def stored_token() -> SecretStr | None:
    """Return the token that `setup` stored in the file or the keyring, or None if there is none."""
    # The file comes first: it exists only if the keyring refused the latest token, and so may hold an older one.
    try:
        return clean_token(_read_token_file() or _read_keyring() or "") or None
    except ValueError:
        raise SetupError("The stored bot token is damaged; run `cursor-bridge setup` to enter it again.") from None


def store_token(token: SecretStr) -> str:
    """Store the token in the keyring, or else in an owner-only file. Return where it went, in words."""
    import keyring

    try:
        keyring.set_password(APP, ACCOUNT, token.get_secret_value())
        is_kept = keyring.get_password(APP, ACCOUNT) == token.get_secret_value()
    except Exception as error:  # each backend has errors of its own
        log.debug("The keyring took no token: %s", type(error).__name__)
        is_kept = False
    if is_kept:
        token_file().unlink(missing_ok=True)
        return "the system keyring"
    private_dir(config_dir())
    with atomic_file(token_file()) as file:
        file.write(token.get_secret_value().encode() + b"\n")
    return str(token_file())


def _read_token_file() -> str | None:
    try:
        keep_private(token_file())
        return token_file().read_text(encoding="utf-8")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise SetupError(f"{token_file()} cannot be read ({error.strerror}); make it a file that you own.") from None


def _read_keyring() -> str | None:
    import keyring
    from keyring.errors import KeyringLocked

    try:
        return keyring.get_password(APP, ACCOUNT)
    except KeyringLocked:
        # Not a SetupError: a service that starts before the user unlocks it must try again.
        raise BridgeError("The system keyring, which holds the bot token, is locked; unlock it.") from None
    except Exception as error:  # each backend has errors of its own
        log.debug("The keyring gave no token: %s", type(error).__name__)
        return None
