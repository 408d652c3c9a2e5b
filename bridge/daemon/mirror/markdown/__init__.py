"""Measures and escapes text as Discord needs, and cuts it into messages that each close what they open.

No pattern in this package has a possessive group, `(?:…)++`: Python gets those wrong before 3.11.5.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

MESSAGE_LIMIT = 2000
ZERO_WIDTH = "\u200b"
LANGUAGE = re.compile(r"[\w+#.-]{0,20}", re.ASCII)  # what Discord takes after a fence
URL = r"https?://(?>(?:[^\s<>`*~]|~(?!~)|\*(?=[\w/=&%-]|\.\w))+)"  # without the marks that close around it

MAX_CLOSING_LENGTH = 8  # of all the marks that can be open at once
MAX_REOPENING_LENGTH = 24  # a fence and its language
MAX_BREAKS_TRIED = 39  # of each kind, in search of one outside markup

_OPENING = re.compile(r"^[ \t]*+(`{3,}+)[^`\n]*+$|^(?>(?:[^`\n]|`{1,2}+(?!`))+)(```)[\w+#.-]*+$", re.MULTILINE)
_CLOSING = re.compile(r"(?<!`)(`{3,}+)(?=[ \t\r]*+$)", re.MULTILINE)
_PROSE_BREAKS = [re.compile(pattern) for pattern in (r"\n[ \t\r]*+\n", r"\n", r"(?<=[.!?]) |(?<=[。！？])", r"[ \t]")]
_CODE_BREAKS = [re.compile(r"\n"), re.compile(r"(?<= )")]
_MARK = re.compile(
    rf"\\\S|(?P<code>(?P<ticks>``?+)(?!`).*?(?:(?<!`)(?P=ticks)(?!`)|\n\n|\Z))|(?P<url>{URL})|\*++|~~|\n\n", re.DOTALL
)
_VISIBLE = re.compile(r"\S")
_CARRIED_MARGIN = re.compile(r"(?:> )?(?:-# )?")
_MARGIN = re.compile(r"(?:> +)?(?:[-*] +)?")
_BLOCK_START = re.compile(r"(?:>|>>>|-#|#{1,3}|[-*]|\d{1,9}\.)(?:\s|$)")
_UNDERSCORES = re.compile(r"\\.|(?P<verbatim>(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)|https?://[^\s<]++)|_++", re.DOTALL)
_ESCAPED = re.compile(r"\\.")  # skipped even in code, in the search for the end of an emphasis
_LONE_UNDERSCORE = re.compile(r"(?<!_)(?:__)*_(?!_)(?P<letter>[A-Za-z0-9])?")

_Parts = Generator[str, None, str]  # yields the parts that fill up, and returns the one still open


def length(text: str) -> int:
    """Return a text's length in UTF-16 units, the stricter reading of Discord's limits."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def clip(text: str, limit: int) -> str:
    """Return `text`, or as much of it as fits `limit` together with an ellipsis."""
    if fit(text, 0, limit) == len(text):
        return text
    if limit <= 0:
        return ""
    end = _keep_glyphs_whole(text, 0, fit(text, 0, limit - 1))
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


def _keep_glyphs_whole(text: str, start: int, end: int) -> int:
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


# Cutting text into messages


@dataclass(frozen=True, slots=True)
class _Fenced:
    whole: str  # as written, and closed
    opening: str
    body: str
    fence: str


def split(text: str, limit: int = MESSAGE_LIMIT) -> list[str]:
    """Cut text into messages of at most `limit`, each of which renders by itself.

    A cut depends only on the text before and just after it, so lines added to `text` change no part but the last.
    """
    return list(cut_parts(text, limit))


def cut_parts(text: str, limit: int = MESSAGE_LIMIT) -> Iterator[str]:
    """Yield the parts of `split` one at a time, for a caller that needs only the first few."""
    if limit < 2:
        raise ValueError("The limit must be at least 2, the length of an emoji.")
    for part in filter(None, map(_trim, _fill_parts(text, limit))):
        guarded = guard_underscores(part)
        if length(guarded) > limit:  # seldom, the backslashes make a full part overflow
            yield from filter(None, map(_trim, _fill_parts(guarded, limit)))
        else:
            yield guarded


def take_ending(text: str, room: int) -> str:
    """Return the end of `text` that fits `room`, from the best break, and in a code block if it was in one."""
    text = text.rstrip()
    start = len(text) - fit(text[: -room - 1 : -1], 0, room)
    if not start:
        return text
    breaks = (pattern.search(text, start, (start + len(text)) // 2) for pattern in _PROSE_BREAKS)
    start = next((found.end() for found in breaks if found), start)
    before = text[:start].rstrip()
    *_, last = "", *filter(None, _find_fences(before))
    if isinstance(last, _Fenced) and not before.endswith(last.whole):
        return f"{last.opening.split()[0][:MAX_REOPENING_LENGTH]}\n{text[start:]}"
    return text[start:]


def guard_underscores(message: str) -> str:
    """Escape each `snake_case` that Discord would pair with a `class_` in code further down.

    This is the one way in which a part can affect the next, so parts that are joined need it again.
    """
    if "_" not in message:
        return message
    exposed: list[int] = []
    waiting: list[int] = []
    for found in _UNDERSCORES.finditer(message):
        if found[0] == "_":
            waiting = [*waiting, found.start()] if message[found.end() : found.end() + 1].isalnum() else []
        elif found["verbatim"] and (lone := _LONE_UNDERSCORE.search(_ESCAPED.sub("  ", found[0]))):
            exposed += [] if lone["letter"] else waiting
            waiting = []
    return "\\".join(message[start:end] for start, end in zip([0, *exposed], [*exposed, None], strict=True))


def _trim(part: str) -> str:
    """Strip a part, also of a quote's empty lines at either end, which Discord would show as `>`."""
    lines = part.strip().split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip() not in ("", ">")]
    return "\n".join(lines[filled[0] : filled[-1] + 1]).strip() if filled else ""


def _fill_parts(text: str, limit: int) -> Iterator[str]:
    current = ""
    for block in _find_fences(text):
        if isinstance(block, _Fenced) and length(block.opening) + len(block.fence) + 4 <= limit // 2:
            current = yield from _add_code(current, block, limit)
        else:
            current = yield from _add_prose(current, block if isinstance(block, str) else block.whole, limit)
    yield current


def _find_fences(text: str) -> Iterator[str | _Fenced]:
    """Yield prose and fenced code by turns. Discord's fences, unlike CommonMark's, may open in mid-line."""
    done = 0
    while opening := _OPENING.search(text, done):
        group = 1 if opening[1] else 2
        start, fence = opening.start(group), opening[group]
        yield text[done:start]
        closing = next((run for run in _CLOSING.finditer(text, opening.end()) if len(run[1]) >= len(fence)), None)
        done = closing.end() if closing else len(text)
        body = text[opening.end() + 1 : closing.start() if closing else done].rstrip(" \t").removesuffix("\n")
        whole = text[start:done] if closing else f"{text[start:].rstrip()}\n{fence}"
        yield _Fenced(whole, text[start : opening.end()], body, fence)
    yield text[done:]


def _add_code(current: str, block: _Fenced, limit: int) -> _Parts:
    if length(current) + length(block.whole) <= limit:
        return current + block.whole
    if length(current) > limit // 2:
        yield current
        return (yield from _add_code("", block, limit))
    body, closing = block.body.rstrip(), f"\n{block.fence}"
    reopening = f"{block.opening.split()[0]}\n"
    head, start = f"{current}{block.opening}\n", 0
    while (reach := fit(body, start, limit - length(head) - len(closing))) < len(body):
        floor = start + (reach - start) // 4
        found = _find_break(body, max(floor, start + 1), reach, _CODE_BREAKS, lambda _: True)
        if found:
            cut, after = found
        else:
            cut = after = _keep_glyphs_whole(body, max(start, floor - 1), reach)
        if body[start:cut].strip() or head != reopening:
            yield head + body[start:cut] + closing
        head, start = reopening, after
    return head + body[start:] + closing


def _add_prose(current: str, prose: str, limit: int) -> _Parts:
    text = (current + prose).lstrip()
    head, start, end, floor = "", 0, len(text.rstrip()), len(current.strip())
    while fit(text, start, limit - len(head)) < end:
        window = head + text[start : start + limit + 1]
        cut, marks = _cut_prose(window, floor, limit)
        yield window[:cut].rstrip() + marks[::-1] if marks else window[:cut]
        after = start + cut - len(head)
        start = visible.start() if (visible := _VISIBLE.search(text, after)) else end
        if "\n" in text[after:start] or window[cut - 1] == "\n":
            margin = match_text(_MARGIN, text[start : start + 8]) if marks else ""
            head, start = margin + marks, start + len(margin)
        else:
            margin = match_text(_CARRIED_MARGIN, window[:cut].rpartition("\n")[2] + " ")
            head = margin + (marks or ZERO_WIDTH * bool(_BLOCK_START.match(text, start)))
        if len(head) >= limit // 2 - MAX_CLOSING_LENGTH:
            head = ""
        floor = 0
    return head + text[start:]


def _cut_prose(window: str, floor: int, limit: int) -> tuple[int, str]:
    """Return where a part ends, which is not before `floor`, and the marks that are open there."""
    places, states = _trace_marks(window, floor)

    def open_at(cut: int) -> str | None:
        return states[bisect_right(places, cut) - 1]

    def is_clear(cut: int) -> bool:
        line = window[:cut].rpartition("\n")[2]
        return open_at(cut) == "" and (window[cut] == "\n" or line.count("[") <= line.count("]"))

    def can_reopen(cut: int) -> bool:
        return open_at(cut) is not None and not {window[cut - 1], window[cut]} & {*"*~`\\"}

    reach = fit(window, 0, limit)
    floor = max(floor, reach // 2, 1)
    if found := _find_break(window, floor, reach, _PROSE_BREAKS, is_clear):
        return found[0], ""
    if found := _find_break(window, floor, reach, _PROSE_BREAKS, lambda cut: open_at(cut) == ""):
        return found[0], ""
    last = _keep_glyphs_whole(window, floor - 1, reach)
    if cut := next((cut for cut in range(last, floor - 1, -1) if open_at(cut) == ""), 0):
        return cut, ""
    if limit < 8 * MAX_CLOSING_LENGTH:
        return last, ""
    # Markup fills the second half of the part, so it is closed here and opened again in the next.
    reach = _keep_glyphs_whole(window, floor - 1, fit(window, 0, limit - MAX_CLOSING_LENGTH))
    found = _find_break(window, floor, reach, _PROSE_BREAKS, can_reopen)
    cut = found[0] if found else next(filter(can_reopen, range(reach, floor - 1, -1)), 0)
    return (cut, open_at(cut) or "") if cut else (last, "")


def _trace_marks(window: str, start: int) -> tuple[list[int], list[str | None]]:
    """Return the places from which the open marks change, and those marks. None stands for the middle of a mark."""
    places: list[int] = [0]
    states: list[str | None] = [""]
    marks: list[str] = []
    for found in _MARK.finditer(window, start):
        written, inside = found[0], None
        if found["code"]:
            inside = "".join(marks) + found["ticks"] + " " * (len(found["ticks"]) - 1)
        elif found["url"]:
            inside = "".join(marks) or None
        elif written == "\n\n":
            marks = []
        elif written[0] != "\\":
            can_open = not window[found.end() : found.end() + 1].isspace()
            for mark in {"***": ("**", "*"), "**": ("**",), "*": ("*",), "~~": ("~~",)}.get(written, ()):
                if mark in marks and not window[found.start() - 1].isspace():
                    marks.remove(mark)
                elif can_open and mark not in marks:
                    marks.append(mark)
        places += found.start() + 1, found.end()
        states += inside, "".join(marks)
    return places, states


def _find_break(
    text: str, floor: int, reach: int, breaks: list[re.Pattern[str]], is_allowed: Callable[[int], bool]
) -> tuple[int, int] | None:
    """Return the span of the last allowed break of the best kind from `floor` to `reach`, or None."""
    for pattern in breaks:
        spans = [found.span() for found in pattern.finditer(text, floor, reach + 1) if found.start() <= reach]
        if span := next((span for span in spans[: -MAX_BREAKS_TRIED - 1 : -1] if is_allowed(span[0])), None):
            return span
    return None
