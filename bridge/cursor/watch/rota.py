"""Fair turns for checks that are too many for one pass."""

from collections.abc import Callable, Iterable


class Rota:
    """Hands out every name once after each `restart`, carrying on from where it was."""

    def __init__(self) -> None:
        self._lap: list[str] = []
        self._owes_lap = False

    @property
    def is_done(self) -> bool:
        return not self._lap and not self._owes_lap

    def restart(self) -> None:
        self._owes_lap = True

    def take(self, count: int, names: Callable[[], Iterable[str]]) -> list[str]:
        """The next few, last name first. `names` is asked only when a lap begins."""
        if not self._lap and self._owes_lap:
            self._lap, self._owes_lap = list(names()), False
        taken = self._lap[-count:]
        del self._lap[-count:]
        return taken
