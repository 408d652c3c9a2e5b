"""Transcripts and the CLI's stores keep a chat as the model saw it, with wrappers that nobody typed."""

import re
from datetime import datetime, timedelta, timezone

_INJECTED = (
    *("timestamp", "user_info", "rules", "agent_skills", "agent_transcripts", "git_status", "project_layout"),
    *("system_reminder", "attached_files", "open_and_recently_viewed_files", "additional_data"),
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = re.compile(
    r"<timestamp>(?:\w+, )?(\w{3})\w* (\d{1,2}), (\d{4}),?(?: at)? (\d{1,2}):(\d\d)(?::(\d\d))?\s*([AP]M)?"
    r"\s*\((?:UTC|GMT)(?:([-+−])(\d{1,2})(?::?(\d\d))?)?\)"
)


def prompt(text: str) -> str:
    """What the user typed, which may be nothing."""
    _, opened, rest = text.partition("<user_query>")
    if opened:
        return (rest.rpartition("</user_query>")[0] or rest).strip()
    if text.lstrip().startswith("<user_info>"):
        return ""
    for tag in _INJECTED:
        before, opened, rest = text.partition(f"<{tag}>")
        if opened and f"</{tag}>" in rest:
            text = before + rest.partition(f"</{tag}>")[2]
    return text.strip()


def prose(text: str) -> str:
    return text.replace("[REDACTED]", "").strip()


def sent_at(text: str) -> datetime | None:
    """Read by hand, because `strptime` follows the locale and the tag is always English."""
    found = _TIME.search(text.partition("<user_query>")[0])
    if not found:
        return None
    month, day, year, hour, minute, second, half, sign, zone_hours, zone_minutes = found.groups()
    offset = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
    hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
    try:
        zone = timezone(offset if sign == "+" else -offset)
        date = (int(year), _MONTHS.index(month.lower()) + 1, int(day))
        moment = datetime(*date, hours, int(minute), int(second or 0), tzinfo=zone)
    except ValueError:
        return None
    return moment if 1970 < moment.year < 3000 else None
