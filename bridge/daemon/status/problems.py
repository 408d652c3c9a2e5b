"""The one registry of what is wrong. `status`, `doctor`, the overview and the channel's notices all read it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    text: str  # the cause and the fix
    topic: str = ""  # with one, it is also announced in the channel, since the threads would otherwise just be silent
    notice: str = ""  # the announcement, where `text` alone would not say what it means for the user
    stops_mirroring: bool = False  # the overview warns of it, announced or not


class Problems:
    """A part sets and clears a problem under a key of its own, or is watched if its problems depend on the time."""

    def __init__(self) -> None:
        self._standing: dict[str, Problem] = {}
        self._watched: list[Callable[[], Iterable[Problem]]] = []

    def __contains__(self, key: str) -> bool:
        return key in self._standing

    def set(self, key: str, problem: Problem) -> bool:
        """Record a problem. Returns whether it is news: no standing one says the same."""
        is_news = problem not in self._standing.values()
        self._standing[key] = problem
        return is_news

    def clear(self, key: str) -> None:
        self._standing.pop(key, None)

    def watch(self, find: Callable[[], Iterable[Problem]]) -> None:
        self._watched.append(find)

    def find_all(self) -> list[Problem]:
        return [*(problem for find in self._watched for problem in find()), *self._standing.values()]


def describe_own_fault(text: str) -> Problem:
    """A fault of the bridge itself that keeps chats from their threads."""
    return Problem(text, "fault", f"Some chats are not being mirrored. {text}", stops_mirroring=True)
