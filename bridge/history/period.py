"""`--since` and `--until`: a stretch of time, and whether a chat was going on in it."""

import math
import re
import time
from datetime import date, datetime, timedelta
from typing import NamedTuple, Self

from bridge.base.model import ChatHead
from bridge.cursor.heads import began, last_active
from bridge.errors import InvalidConfigError

When = str | datetime | date | timedelta  # a timedelta means so long ago

_DAY = 86_400
_UNITS = {
    60: ("m", "min", "minute"),
    3600: ("h", "hour"),
    _DAY: ("d", "day"),
    7 * _DAY: ("w", "week"),
    30 * _DAY: ("mo", "month"),
    365 * _DAY: ("y", "year"),
}
_AGO = r"(\d{1,9}) ?([a-z]+?)s?(?: ago)?"
_DAYS_BACK = {"today": 0, "yesterday": 1}
_EXPECTED = "an age such as 12h, 7d, 2w or 3mo, a date such as 2026-06-01, a date and time, today or yesterday"


class Period(NamedTuple):
    """A span of time in epoch seconds, by default open at both ends."""

    start: float = -math.inf
    end: float = math.inf

    @classmethod
    def parse(cls, since: When | None, until: When | None) -> Self:
        """Parse `since` and `until`. A day counts whole at either end, and a time with no zone is local."""
        start = -math.inf if since is None else _to_seconds("since", since, datetime.min)
        end = math.inf if until is None else _to_seconds("until", until, datetime.max)
        if start > end:
            raise InvalidConfigError("until", until, f"later than since ({since})")
        return cls(start, end)

    def holds(self, head: ChatHead) -> bool:
        """Return whether the period overlaps the time from the chat's start to its last activity."""
        return last_active(head) >= self.start and (began(head) or math.inf) <= self.end


def _to_seconds(field: str, given: When, edge_of_day: datetime) -> float:
    try:
        when = _parse_when(given) if isinstance(given, str) else given
        if isinstance(when, timedelta):
            return time.time() - when.total_seconds()
        if not isinstance(when, datetime):
            when = datetime.combine(when, edge_of_day.time())
        return when.timestamp()
    except (ValueError, TypeError, OverflowError, OSError):
        raise InvalidConfigError(field, given, _EXPECTED) from None


def _parse_when(text: str) -> date | timedelta:
    text = text.strip()
    if text.lower() in _DAYS_BACK:
        return date.today() - timedelta(_DAYS_BACK[text.lower()])
    if age := re.fullmatch(_AGO, text.lower()):
        for seconds, names in _UNITS.items():
            if age[2] in names:
                return timedelta(seconds=int(age[1]) * seconds)
    return date.fromisoformat(text) if len(text) <= len("2026-06-01") else datetime.fromisoformat(text)
