"""What has been seen of each version of Cursor, where its behaviour is undocumented. It never holds a chat's text."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

UNKNOWN_VERSION = "unknown"
MOST_VERSIONS = 10
_EDITOR_VERSION = re.compile(r"\d{1,3}\.\d{1,4}\.\d{1,4}")  # the CLI runs hooks too, and has a date for a version


class FollowUps(msgspec.Struct, frozen=True):
    handed: int = 0  # to a waiting hook
    honoured: int = 0  # and then seen as the chat's next prompt


class Learnt(msgspec.Struct, frozen=True, rename="camel"):
    """Every field has a default, so that one can be added without a change to what is stored."""

    version: str = UNKNOWN_VERSION
    commands: dict[str, bool] = {}  # whether a window has each that the companion uses
    longest_hook_wait: float = 0  # seconds for which a `stop` hook was seen to stay
    longest_honoured_wait: float = 0  # the same, where its follow-up then became a prompt
    follow_ups: dict[str, FollowUps] = {}  # by how the turn had ended


class Notebook:
    """`current` is what is known of the Cursor in use, and `note` adds to it. The daemon stores what `dump` gives."""

    def __init__(self, stored: str = "") -> None:
        try:
            self._pages = msgspec.json.decode(stored, type=list[Learnt]) or [Learnt()]  # the current one last
        except msgspec.DecodeError:
            self._pages = [Learnt()]  # it can all be learnt again

    @property
    def current(self) -> Learnt:
        return self._pages[-1]

    def see_version(self, version: object) -> None:
        if version != self.current.version and isinstance(version, str) and _EDITOR_VERSION.fullmatch(version):
            page = next((page for page in self._pages if page.version == version), Learnt(version))
            self._pages = [*(other for other in self._pages if other is not page), page][-MOST_VERSIONS:]

    def note(self, **fields: Any) -> None:
        self._pages[-1] = replace(self.current, **fields)

    def note_hook_wait(self, seconds: float) -> None:
        self.note(longest_hook_wait=max(self.current.longest_hook_wait, round(seconds)))

    def note_handed(self, ending: str) -> None:
        count = self.current.follow_ups.get(ending, FollowUps())
        self.note(follow_ups=self.current.follow_ups | {ending: replace(count, handed=count.handed + 1)})

    def note_honoured(self, ending: str, waited: float) -> None:
        count = self.current.follow_ups.get(ending, FollowUps())
        self.note(
            follow_ups=self.current.follow_ups | {ending: replace(count, honoured=count.honoured + 1)},
            longest_honoured_wait=max(self.current.longest_honoured_wait, round(waited)),
        )

    def dump(self) -> str:
        return msgspec.json.encode(self._pages).decode()
