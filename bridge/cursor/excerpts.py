"""Shortens texts that exceed the daemon's size limit to their start and end.

A cut can part a secret from what gives it away, such as its name or a key's first line. So each end is redacted
together with a margin of its neighbouring text, and only then cut.
"""

import re

from bridge.base.model import Excerpt

TEXT_LIMIT = 200_000  # characters
MAX_COMPARED_CHARS = 3_000_000  # characters of a prompt; a reply from Discord has little over two million at most
REDACTED_WINDOW_CHARS = 16_000  # characters at each end that are redacted

# Start, note and end fit four posts, even quoted line by line and split at their worst.
_START_UNITS, _END_UNITS = 2000, 1400  # in UTF-16, as Discord counts
_MAX_END_LINES = 40  # at each end

# Its last sentence differs in texts that an earlier release has stored.
_OMISSION_NOTE = re.compile(r"\[✂️ About [\d,.]+ (?:characters|MB) are left out here\. The [\w ]{1,40}\.\]")
_BREAKS = [re.compile(pattern, re.ASCII) for pattern in (r"\n", r"\s", r"[^\w.~+/=:@%-]")]  # the best kind first
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40}")
_FENCE = re.compile(r"([ \t>]*+(?:(?:[-*+]|\d{1,9}[.)]) +)?)(`{3,}+|~{3,}+)([^`]*+)")


def shorten(text: str) -> str:
    """Return the text, or if it is over the limit its start and end with a note between them."""
    if len(text) <= TEXT_LIMIT:
        return text
    start, end = _take_ends(text, text)
    return f"{start}\n\n{_format_note(f'{len(text) - len(start) - len(end):,} characters')}\n\n{end}"


def shorten_unread(opening: str, closing: str, stored_bytes: int) -> str:
    """Shorten a text of which only the ends were decoded. Each must be at least `REDACTED_WINDOW_CHARS` long."""
    start, end = _take_ends(opening, closing)
    return f"{start}\n\n{format_omission_note(stored_bytes)}\n\n{end}"


def shorten_prompt(text: str) -> str:
    """Shorten a prompt, keeping its whole text in an `Excerpt` so that it can still be matched with a reply."""
    short = shorten(text)
    if not is_cut(short):
        return text
    return Excerpt(short, text if len(text) <= MAX_COMPARED_CHARS else short)


def trim(text: str, keep: int) -> str:
    """Cut a text to about `keep` characters, for a thread that shows less than that.

    Both ends are kept, since a command's verdict comes last.
    """
    text = shorten(text)
    if len(text) <= keep:
        return text
    half = keep // 2
    # This runs for many a tool call, so an end is redacted only where its cut has no plain line end to fall on.
    opening, closing = text[:half], text[-half:]
    if not _has_plain_lines(opening[half // 2 :]):
        opening = _redact_opening(text[: 2 * keep])
    if not _has_plain_lines(closing[: half // 2]):
        closing = _redact_closing(text[-2 * keep :])
    return f"{_cut_start(opening[:half])}\n…\n{_cut_end(closing[-half:])}"


def format_omission_note(count: int) -> str:
    """Return the note that stands for that many omitted bytes."""
    return _format_note(f"{count / 1e6:,.1f} MB")


def is_cut(text: str) -> bool:
    """Return whether the text holds the note that marks an omission."""
    return _OMISSION_NOTE.search(text) is not None


def take_start(text: str) -> str:
    """Return what a text and its shortened form have in common: all of a short one, and the start of a long one."""
    return _OMISSION_NOTE.split(shorten(text), maxsplit=1)[0]


def _format_note(amount: str) -> str:
    return f"[✂️ About {amount} are left out here. The chat itself has the whole text.]"


def _take_ends(opening: str, closing: str) -> tuple[str, str]:
    start = _fit_to_units(_redact_opening(opening[:REDACTED_WINDOW_CHARS]), _START_UNITS)
    end = _fit_to_units(_redact_closing(closing[-REDACTED_WINDOW_CHARS:])[::-1], _END_UNITS)[::-1]
    return _close_fence(_cut_start(start)), _reopen_fence(_cut_end(end))


def _redact(window: str) -> str:
    from bridge.base.redact import redact  # only here, since `list` imports this file and would wait for its patterns

    return redact(window)


def _redact_opening(window: str) -> str:
    """Redact a text's opening window, and drop the half next to the cut, which is only there as context."""
    clean = _redact(window)
    return clean[: len(clean) // 2]


def _redact_closing(window: str) -> str:
    clean = _redact(window)
    return clean[len(clean) // 2 :]


def _has_plain_lines(text: str) -> bool:
    return "\n" in text and not _KEY_LINE.search(text)


def _fit_to_units(text: str, units: int) -> str:
    """Return as much of the text's start as fits that many UTF-16 units and the limit on lines."""
    text = "\n".join(text[:units].split("\n")[: _MAX_END_LINES + 1])
    while (excess := len(text.encode("utf-16-le", "surrogatepass")) // 2 - units) > 0:
        text = text[: -((excess + 1) // 2)]
    return text


def _cut_start(text: str) -> str:
    """Return the text up to the last break of the best kind in its second half."""
    for pattern in _BREAKS:
        if breaks := [found.start() for found in pattern.finditer(text, len(text) // 2)]:
            return text[: breaks[-1]]
    return text


def _cut_end(text: str) -> str:
    """Return the text from the first break of the best kind in its first half."""
    return _cut_start(text[::-1])[::-1]


def _find_open_fence(lines: list[str]) -> re.Match[str] | None:
    """Return the fence that opens the code block in which `lines` end, if they end in one."""
    opening = None
    for fence in filter(None, map(_FENCE.fullmatch, lines)):
        if opening is None:
            opening = fence
        elif fence[2].startswith(opening[2]) and not fence[3].strip():
            opening = None
    return opening


def _close_fence(start: str) -> str:
    """Close the code block, if any, that an excerpt's start leaves open."""
    if opening := _find_open_fence(start.split("\n")):
        margin = re.sub(r"[^>\t]", " ", opening[1])
        return f"{start}\n{margin}{opening[2]}"
    before, ticks, after = start.rpartition("```")
    is_mid_line = ticks and not _FENCE.fullmatch(before.rpartition("\n")[2] + ticks + after.partition("\n")[0])
    # Discord also opens a block at backticks in the middle of a line.
    return before if is_mid_line and start.count("```") % 2 else start


def _reopen_fence(end: str) -> str:
    """Add an opening fence to an excerpt's end that begins inside a code block.

    The middle is unread, so an end is taken to begin inside a block if its first fence reads best as a closing.
    """
    lines = end.split("\n")
    fences = [fence for fence in map(_FENCE.fullmatch, lines) if fence]
    if not fences or fences[0][3].strip():
        return end
    is_next_an_opening = len(fences) > 1 and bool(fences[1][3].strip())
    return f"{fences[0][0]}\n{end}" if is_next_an_opening or _find_open_fence(lines) else end
