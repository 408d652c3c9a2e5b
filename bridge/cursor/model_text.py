"""Unwraps messages as the model saw them, which is how transcripts and the CLI's stores keep a chat."""

import re
from datetime import datetime, timedelta, timezone
from typing import Any

from bridge.cursor.decoding import first_string, records, string

_INJECTED = (
    *("timestamp", "user_info", "rules", "agent_skills", "agent_transcripts", "git_status", "project_layout"),
    *("system_reminder", "attached_files", "open_and_recently_viewed_files", "additional_data", "image_files"),
    *("system_notification", "cursor_commands", "manually_attached_skills", "dynamic_tools", "external_links"),
)
WRAPPERS = ("user_query", *_INJECTED)
# How the prompts begin that Cursor writes itself. A transcript can have one with no other mark.
_CURSOR_PROMPT_STARTS = (
    "Briefly inform the user about the task result and perform any follow-up actions",
    "Your conversation was summarized due to context constraints",
)
_OPENING_TAG = re.compile(r"\s*<(\w+)[ >]")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIMESTAMP_TAG = (  # compiled at its first use, since `list` imports this file and seldom needs it
    r"<timestamp>(?:\w+, )?(\w{3})\w* (\d{1,2}), (\d{4}),?(?: at)? (\d{1,2}):(\d\d)(?::(\d\d))?\s*([AP]M)?"
    r"\s*\((?:UTC|GMT)(?:([-+−])(\d{1,2})(?::?(\d\d))?)?\)"
)


def extract_typed_prompt(text: str) -> str:
    """Return what the user typed, without Cursor's wrappers. It may be empty."""
    tags, rest = _split_wrappers(text)
    if "system_notification" in tags or rest.startswith(_CURSOR_PROMPT_STARTS):
        return ""
    _, opened, query = rest.partition("<user_query>")
    if opened:
        query, closed, after = query.rpartition("</user_query>")
        typed = (query if closed else after).strip()
        return "" if typed.startswith(_CURSOR_PROMPT_STARTS) else typed
    if text.lstrip().startswith("<user_info>"):
        return ""
    for tag in _INJECTED:
        before, opened, after = rest.partition(f"<{tag}>")
        if opened and f"</{tag}>" in after:
            rest = before + after.partition(f"</{tag}>")[2]
    return rest.strip()


def is_wake_up(text: str) -> bool:
    """Return whether a prompt in the editor's database is Cursor's own notice that a background task has ended."""
    if not text.startswith(("<system_notification>", "<timestamp>")):
        return False
    tags, rest = _split_wrappers(text)
    return "system_notification" in tags and rest.startswith("<user_query>")


def _split_wrappers(text: str) -> tuple[set[str], str]:
    """Return the wrappers that a message opens with, and the rest.

    What they hold, such as a file, can quote any tag.
    """
    tags, at = set(), 0
    while (opened := _OPENING_TAG.match(text, at)) and opened[1] in _INJECTED:
        closing = f"</{opened[1]}>"
        if (end := text.find(closing, opened.end())) < 0:
            break
        tags.add(opened[1])
        at = end + len(closing)
    return tags, text[at:].lstrip()


def strip_redaction_marks(text: str) -> str:
    """Remove the `[REDACTED]` marks that Cursor writes into transcripts."""
    return text.replace("[REDACTED]", "").strip()


def split_answer(blocks: list[dict[str, Any]]) -> tuple[str, str]:
    """Return the prose and the thinking of an agent's message.

    Some models put their thinking at the start of the text.
    """
    texts, thoughts = [], []
    for block in blocks:
        if block.get("type") in ("thinking", "reasoning"):
            thoughts.append(first_string(block, ("thinking", "text")))
        elif block.get("type") == "text":
            text = string(block.get("text"))
            if text.lstrip().startswith("<think>"):
                thought, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
                thoughts.append(thought.strip())
                text = text.lstrip("\n")
            texts.append(text)
    return "\n\n".join(texts), "\n\n".join(thoughts).strip()


def list_content_blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a message's content as a list of blocks."""
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else records(content)


def join_block_texts(blocks: list[dict[str, Any]]) -> str:
    """Join the text of the text blocks."""
    return "\n\n".join(string(block.get("text")) for block in blocks if block.get("type") == "text")


def parse_sent_time(text: str) -> datetime | None:
    """Parse a prompt's `<timestamp>` tag.

    It is read by hand, because `strptime` follows the locale and the tag is always English.
    """
    found = re.search(_TIMESTAMP_TAG, text.partition("<user_query>")[0])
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
