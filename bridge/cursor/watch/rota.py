"""Spreads checks that are too many for one pass over several."""

from collections.abc import Callable, Iterable


class RoundRobin:
    """Hands out every name once after each `restart`, carrying on from where it was."""

    def __init__(self) -> None:
        self._remaining: list[str] = []
        self._is_round_pending = False

    @property
    def is_done(self) -> bool:
        """Whether every name has been handed out since the last `restart`."""
        return not self._remaining and not self._is_round_pending

    def restart(self) -> None:
        """Ask for one more full round, to begin when the current one ends."""
        self._is_round_pending = True

    def take(self, count: int, names: Callable[[], Iterable[str]]) -> list[str]:
        """Return the next `count` names, starting from the last. `names` is called only when a round begins."""
        if not self._remaining and self._is_round_pending:
            self._remaining, self._is_round_pending = list(names()), False
        taken = self._remaining[-count:]
        del self._remaining[-count:]
        return taken
