"""Errors whose message is written for the user: the cause, then the fix."""


class BridgeError(Exception):
    """The base of every error that this package raises on purpose."""


class SetupError(BridgeError):
    """Only the user can fix it (config, token, intent, permission), so restarting is pointless."""
