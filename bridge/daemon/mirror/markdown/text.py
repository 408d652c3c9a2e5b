"""Measuring text as Discord does, and making any text safe to put in a message."""

import re
import unicodedata

MESSAGE_LIMIT = 2000
ZERO_WIDTH = "\u200b"
LANGUAGE = re.compile(r"[\w+#.-]{0,20}", re.ASCII)  # what Discord takes after a fence
URL = r"https?://(?>(?:[^\s<>`*~]|~(?!~)|\*(?=[\w/=&%-]|\.\w))+)"  # without the marks that close around it


def length(text: str) -> int:
    """Return a text's length in UTF-16 units, the stricter reading of Discord's limits."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def clip(text: str, limit: int) -> str:
    """Return `text`, or as much of it as fits `limit` together with an ellipsis."""
    if fit(text, 0, limit) == len(text):
        return text
    if limit <= 0:
        return ""
    end = keep_glyphs_whole(text, 0, fit(text, 0, limit - 1))
    return text[:end].rstrip() + "…"


def code_block(text: str, language: str = "") -> str:
    """Wrap text in a code block that nothing in it can close."""
    body = re.sub(r"`{3,}", lambda run: ZERO_WIDTH.join(run[0]), text.strip("\r\n"))
    return f"```{language if LANGUAGE.fullmatch(language) else ''}\n{body or ZERO_WIDTH}\n```"


def inline_code(text: str) -> str:
    """Wrap text as code on one line. Empty text gives "", since Discord shows empty backticks as they are."""
    line = " ".join(text.strip().splitlines())
    if "`" not in line:
        return f"`{line}`" if line else ""
    return "`` " + re.sub(r"`(?=`)", "`" + ZERO_WIDTH, line) + " ``"


def escape(text: str) -> str:
    """Escape a title or a name, so that it shows as plain text on one line and pings nobody."""
    line = re.sub(r"[\\*_~`|\[\]<]|^[#>+-]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"@(?=everyone|here)", "@" + ZERO_WIDTH, re.sub(r"^(\d+)\. ", r"\1\\. ", line))


def fit(text: str, start: int, room: int) -> int:
    """Return the furthest end for which `text[start:end]` is at most `room` long."""
    window = text[start : start + max(room, 0)]
    while window and (excess := length(window) - room) > 0:
        window = window[: -((excess + 1) // 2)]
    return start + len(window)


def keep_glyphs_whole(text: str, start: int, end: int) -> int:
    """Return `end`, moved back if a cut there would part an accent or an emoji sequence."""
    for cut in range(end, max(start, end - 16), -1):
        after = text[cut]
        is_tail = unicodedata.category(after)[0] == "M" or after == "\u200d" or "\U0001f3fb" <= after <= "\U0001f3ff"
        if not is_tail and text[cut - 1] != "\u200d":
            return cut
    return end


def match_text(pattern: re.Pattern[str], text: str, start: int = 0) -> str:
    """Return the text that the pattern matches at `start`, or ""."""
    found = pattern.match(text, start)
    return found[0] if found else ""
