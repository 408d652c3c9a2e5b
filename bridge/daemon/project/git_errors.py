"""How git fails, for each of the ways in which the bridge runs it. It imports little, since a worker needs it too."""

from bridge.errors import BridgeError

NO_GIT = "git is not installed on that machine, or the bridge cannot find it. Install it."


class GitError(BridgeError):
    """A git command failed. The message is git's own reason."""


def find_git_cause(stderr: bytes) -> str:
    """Return the reason that a failed git gave: its first fatal error, or else its last line."""
    lines = stderr.decode(errors="replace").strip().split("\n")
    cause = next((line for line in lines if line.startswith("fatal: ")), lines[-1])
    return cause.removeprefix("fatal: ")
