"""Errors whose message is written for the user: the cause, then the fix."""

from pathlib import Path


class BridgeError(Exception):
    """The base of every error that this package raises on purpose."""


class SetupError(BridgeError):
    """Only the user can fix it (config, token, intent, permission), so restarting is pointless."""


class DatabaseNotFoundError(BridgeError):
    """There is no Cursor data at `path`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return (
            f"No Cursor data found at {self.path}. If Cursor keeps it elsewhere, "
            "give its User folder as the data path (--data-path)."
        )


class DatabaseLockedError(BridgeError):
    """Another program kept the database at `path` busy."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is locked by another program. Try again in a moment."


class DatabaseUnreadableError(BridgeError):
    """The file at `path` is damaged, is not one of Cursor's databases, or may not be opened."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.reason}. Check that you may read it and that Cursor itself opens it."


class InvalidConfigError(BridgeError):
    """The option `field` cannot be `value`."""

    def __init__(self, field: str, value: object, expected: str) -> None:
        super().__init__(field, value, expected)
        self.field = field
        self.value = value
        self._expected = expected

    def __str__(self) -> str:
        return f"{self.field} must be {self._expected}, not {self.value!r}."


class SessionNotFoundError(BridgeError):
    """No chat has the id or title `session_id`, or several answer to it."""

    def __init__(self, session_id: str, candidates: tuple[str, ...] = (), is_title: bool = False) -> None:
        super().__init__(session_id, candidates, is_title)
        self._is_title = is_title
        self.session_id = session_id
        self._candidates = candidates

    def __str__(self) -> str:
        if not self._candidates:
            return f"No chat has the id {self.session_id!r}, or that title. `cursor-bridge list` and `find` show both."
        shown, rest = self._candidates[:10], len(self._candidates) - 10
        listed = ", ".join(shown) + (f" and {rest} more" if rest > 0 else "")
        if self._is_title:
            return f"Several chats have the title {self.session_id!r}: {listed}. Give one of those ids."
        return f"Several chats begin with {self.session_id!r}: {listed}. Give more of the id."


class StopEndsReachError(BridgeError):
    """A turn was not stopped, since no reply could reach its chat afterwards. `subject` names the turn."""

    def __init__(self, message: str, subject: str) -> None:
        super().__init__(message)
        self.subject = subject
