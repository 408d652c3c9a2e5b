"""The library that encrypts, which is not to be had for every platform."""

from typing import Any

from bridge.errors import BridgeError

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
