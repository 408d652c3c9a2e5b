"""Records how each version of Cursor behaves, where that is undocumented. It never holds a chat's text."""

import re
from itertools import combinations
from typing import Any

import msgspec
from msgspec.structs import replace

UNKNOWN_VERSION = "unknown"
MAX_VERSIONS = 10
MAX_SAMPLES = 8
MIN_LIMIT_SECONDS = 50  # a hook that goes sooner was let go by something else than a time limit
SAME_TIME_SECONDS = 10
MIN_IGNORED = 2  # follow-ups that came to nothing; one alone may be Cursor's bug of losing a hook's output
_EDITOR_VERSION = re.compile(r"\d{1,3}\.\d{1,4}\.\d{1,4}")
_CLI_VERSION = re.compile(r"\d{4}\.\d\d\.\d\d(?:-[0-9a-f-]{1,40})?")


class FollowUps(msgspec.Struct, frozen=True):
    """Counts of what became of the replies that hooks carried."""

    handed: int = 0  # to a waiting hook
    honoured: int = 0  # and then seen as the chat's next prompt
    ignored: int = 0  # or not seen in time


class Cut(msgspec.Struct, frozen=True):
    """A waiting hook that was ended from Cursor's side."""

    waited: float
    at: float


class ObservedBehaviour(msgspec.Struct, frozen=True, rename="camel"):
    """What has been seen of one version of Cursor.

    Every field has a default, so one can be added without a migration.
    """

    version: str = UNKNOWN_VERSION
    commands: dict[str, bool] = {}  # whether a window has each that the companion uses
    longest_hook_wait: float = 0  # seconds for which a `stop` hook was seen to stay
    longest_honoured_wait: float = 0  # the same, where its follow-up then became a prompt
    follow_ups: dict[str, FollowUps] = {}  # by how the turn had ended
    cuts: tuple[Cut, ...] = ()  # that no hook has outlived since
    ignored_waits: tuple[float, ...] = ()  # of follow-ups that came to nothing, and are longer than any honoured one

    def find_wait_limit(self) -> float | None:
        """Return the seconds for which a hook is of use, or None if Cursor has shown no limit.

        Quitting also cuts hooks, but all at one moment, so that does not count.
        """
        limits = [
            min(one.waited, other.waited)
            for one, other in combinations(self.cuts, 2)
            if abs(one.waited - other.waited) <= SAME_TIME_SECONDS < abs(one.at - other.at)
        ]
        if len(self.ignored_waits) >= MIN_IGNORED:
            limits += self.ignored_waits
        return min(limits, default=None)

    def ignores(self, ending: str) -> bool:
        """Return whether Cursor has proved to ignore a follow-up after a turn that ended so."""
        count = self.follow_ups.get(ending, FollowUps())
        return count.ignored >= MIN_IGNORED and not count.honoured

    def has_held(self, ending: str, seconds: float) -> bool:
        """Return whether a hook has stayed that long, and a follow-up after such an ending has been honoured."""
        is_honoured = self.follow_ups.get(ending, FollowUps()).honoured > 0
        return is_honoured and self.longest_hook_wait + SAME_TIME_SECONDS >= seconds


class Observations:
    """What has been seen of each version of the editor and of its CLI. The daemon stores what `dump` returns."""

    def __init__(self, stored: str = "") -> None:
        try:
            records = msgspec.json.decode(stored, type=list[ObservedBehaviour])
        except msgspec.DecodeError:
            records = []  # it can all be learnt again
        self._records = {record.version: record for record in records}  # the last seen last
        self.changes = 0

    @property
    def current(self) -> ObservedBehaviour:
        """The record of the editor in use."""
        return next(
            (record for record in reversed(self._records.values()) if not _is_cli(record.version)), ObservedBehaviour()
        )

    def __getitem__(self, version: str) -> ObservedBehaviour:
        return self._records.get(version) or ObservedBehaviour(version)

    def see_version(self, version: object) -> str:
        """Note that a version is in use, and return its key.

        Anything that is no version stands for the editor in use.
        """
        if not isinstance(version, str) or not (_EDITOR_VERSION.fullmatch(version) or _is_cli(version)):
            return self.current.version
        if version != self.current.version and not (_is_cli(version) and version in self._records):
            self._records[version] = self._records.pop(version, ObservedBehaviour(version))
            self.changes += 1
            if len(self._records) > MAX_VERSIONS:
                del self._records[next(name for name in self._records if name != self.current.version)]
        return version

    def note(self, version: str | None = None, **fields: Any) -> None:
        """Set fields in the record of a version, by default the editor in use."""
        before = self[version] if version else self.current
        if (after := replace(before, **fields)) != before:
            self._records[after.version] = after
            self.changes += 1

    def note_hook_wait(self, version: str, seconds: float) -> None:
        """Record that a hook stayed this long, which disproves any shorter limit."""
        record = self[version]
        cuts = tuple(cut for cut in record.cuts if cut.waited + SAME_TIME_SECONDS >= seconds)
        self.note(version, longest_hook_wait=max(record.longest_hook_wait, round(seconds)), cuts=cuts)

    def note_cut(self, version: str, waited: float, at: float) -> None:
        """Record that Cursor ended a hook after `waited` seconds."""
        if waited >= MIN_LIMIT_SECONDS:
            self.note(version, cuts=(*self[version].cuts, Cut(round(waited), round(at)))[-MAX_SAMPLES:])

    def note_handed(self, version: str, ending: str) -> None:
        """Count a follow-up that a hook was given."""
        self._count(version, ending, "handed")

    def note_honoured(self, version: str, ending: str, waited: float) -> None:
        """Count a follow-up that became a prompt, which disproves any shorter limit."""
        self._count(version, ending, "honoured")
        longest = max(self[version].longest_honoured_wait, round(waited))
        still_longer = tuple(each for each in self[version].ignored_waits if each > longest)
        self.note(version, longest_honoured_wait=longest, ignored_waits=still_longer)

    def note_ignored(self, version: str, ending: str, waited: float) -> None:
        """Count a follow-up that never became a prompt."""
        self._count(version, ending, "ignored")
        record = self[version]
        if ending == "completed" and waited > max(record.longest_honoured_wait, MIN_LIMIT_SECONDS):
            self.note(version, ignored_waits=(*record.ignored_waits, round(waited))[-MAX_SAMPLES:])

    def dump(self) -> str:
        """Return all records as JSON, for the constructor."""
        return msgspec.json.encode(list(self._records.values())).decode()

    def _count(self, version: str, ending: str, field: str) -> None:
        counts = self[version].follow_ups
        count = counts.get(ending, FollowUps())
        self.note(version, follow_ups=counts | {ending: replace(count, **{field: getattr(count, field) + 1})})


def _is_cli(version: str) -> bool:
    return bool(_CLI_VERSION.fullmatch(version))
