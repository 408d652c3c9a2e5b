"""Rewrites the inside of a block, so that Discord renders its markup and shows every other character as written."""

import re
from dataclasses import dataclass

from bridge.daemon.mirror.markdown import URL, ZERO_WIDTH, inline_code, match_text

MAX_LINE_BREAKS = 3  # inside one emphasis or code span, so that new text cannot change what is far above it
MAX_OPEN_MARKS = 8  # opening marks that wait for their partner

_NEVER_OPENS = re.compile(
    r"""[*_~]++(?:\s|$)
    | (?<=[A-Za-z0-9])                      # 2*3
    | (?<=\w)_                              # snake_case in any script
    | (?<=[/\\.])\*(?!\*)                   # src/*test
    | (?<=[/\\.])\*++[/\\.,)]               # src/**/*.js
    | \*(?:[/\\_,)-]|\.(?!\.\.))            # *.js, */, *_test.go, count(*)
    | (?:\*args|\*\*kwargs)[,)]
    | (?<=[*/\\.])_(?<!\*\*_)               # pkg/_private
    """,
    re.VERBOSE,
)
_NEVER_CLOSES = re.compile(
    r"""(?<![^\s(\[{])                      # (*pointer)
    | _++\w
    | (?:\*|[*~]++(?<![:.!?][*~]{2}))[0-9]  # x**2
    | \*\.?[A-Za-z]                         # a*b, *.js
    | (?<=[/\\_-])\*(?!\*)                  # src/*, test_*
    | (?<=[/\\])\*++(?:[/\\]|\.?\w)         # src/**/*.js
    """,
    re.VERBOSE,
)

MAX_TICKS = 4  # a longer run of backticks opens no code span

# What would begin a block in Discord, or turn into a mention, a time or an emoji. A backslash before it stops that.
_SYNTAX = r"""
    ^(?:-(?=\#[ ])|\#(?=\#{0,2}(?:\s|$))|>(?=(?:>>)?[ ])|@(?=silent))
    | <(?=(?:@[!&]?|\#|t:-?|a?:\w{1,32}:|/[\w -]{1,100}:)\d{1,20}(?::\w)?>)
    | (?<=[\w:]):(?=(?:[a-z][a-z0-9_]{0,40}+|100|1234):)
"""
_TOKEN = re.compile(
    rf"""(?P<syntax>{_SYNTAX})
    | (?P<space>^[^\S\n]++(?=[\#>-]))
    | (?P<backslash>\\)
    | (?P<ticks>`++)
    | (?P<url>{URL})
    | (?P<link>!?\[(?P<label>(?>(?:[^\[\]\n]|\[[^\[\]\n]{{0,80}}+\]){{0,300}}))\]\(
        (?: data:[\w/+.-]{{1,80}}+[;,][^\s)\[]*+(?:\)|\Z)
        | (?P<target><[^<>\n]{{1,500}}+>|(?>(?:[^\s()]|\([^\s()]{{0,80}}+\)){{1,2000}}))
          (?:[ ]"(?P<title>[^"\n]{{0,200}}+)")?\)))
    | (?<![\w/.~-])__(?P<bold>[^\s_]{{1,80}}+[ ][^_\n]{{1,300}}+)__(?!\w)
    | (?<![\w/.~-])(?=[\w/.~-]{{0,300}}?__)(?P<name>[\w/.~-]++(?:\(\))?)
    | (?P<run>\*++|_++|~{{2,}}+)
    | (?P<pipes>\|{{2,}}+)
    """,
    re.VERBOSE | re.MULTILINE,
)
_MAY_HOLD_TOKEN = re.compile(r"[\\`*_~|\[<>:#@]")
_LITERAL = re.compile(rf"{_SYNTAX}|[`*_]|\\(?![A-Za-z0-9\s])|[~|](?=[~|])|(?<=[~|])[~|]|(?<=\])\(", re.VERBOSE)
_ESCAPE = r"\\(?:[\\*~`|\[\]<>#+$!-]|_(?!_)|(?<=\d\\)[.)])"
# One backslash that escapes nothing shows that the others in its word do not either, as in a path or a pattern.
_PATH = re.compile(rf"(?<=\b[A-Za-z]:)\\(?!\\)|(?<=¯)|(?>(?:{_ESCAPE}|[^\s\\`])*)\\")
_REST_OF_WORD = re.compile(r"[^\s`]*+")
_CODE_SPANS = {
    size: re.compile(rf"(?:[^\n]*+\n){{0,{MAX_LINE_BREAKS}}}?[^\n]*?(?<!`)`{{{size}}}(?!`)")
    for size in range(1, MAX_TICKS + 1)
}


@dataclass(slots=True)
class _MarkRun:
    """One or more of the same mark, and the emphasis that it turns out to open or close."""

    marks: str  # those that are still text
    start: int
    end: int
    line: int
    index: int  # among the pieces of its text
    opens: str = ""
    closes: str = ""


@dataclass(slots=True)
class _Piece:
    shown: str  # for Discord
    plain: str  # for the inside of a code block
    is_verbatim: bool = False  # nothing in it is escaped, so its marks could end an emphasis around it


def render_inline(text: str, is_bold: bool = False) -> str:
    """Rewrite inline Markdown for Discord, keeping its line breaks.

    With `is_bold`, the whole is bold, unless that would break its code.
    """
    pieces = _read_pieces(text, is_bold)
    shown = [piece.shown for piece in pieces if piece.shown]
    for index, (piece, following) in enumerate(zip(shown, [*shown[1:], "*"], strict=False)):
        if piece == "\\" and not re.match(r"[A-Za-z0-9\s]", following):
            shown[index] = "\\\\"
        elif piece[-1] == following[0] and piece[-1] in "`|":
            shown[index] += ZERO_WIDTH
    line = "".join(shown)
    return f"**{line.strip()}**" if is_bold and line.strip() and not _would_end_emphasis(pieces, "**") else line


def strip_markup(text: str) -> str:
    """Return `text` without its markup, for a place where nothing is rendered."""
    return "".join(piece.plain for piece in _read_pieces(text, False))


def escape_line(line: str) -> str:
    """Escape a line so that nothing in it is markup, keeping its spaces."""
    words = line.lstrip()
    return line[: len(line) - len(words)] + _LITERAL.sub(r"\\\g<0>", words)


def _read_pieces(text: str, is_bold: bool) -> list[_Piece]:
    if not _MAY_HOLD_TOKEN.search(text):
        return [_Piece(text, text)]
    scan = _InlineScanner(text, is_bold)
    pieces = scan.read()
    pairs = _pair_runs(text, scan.runs)
    for opener, closer, mark in pairs:
        mark = mark[2:] if is_bold and mark.startswith("**") else mark
        if not _would_end_emphasis(pieces[opener.index + 1 : closer.index], mark):
            opener.opens, closer.closes = mark + opener.opens, closer.closes + mark
    for run in scan.runs:
        piece = pieces[run.index]
        is_safe = _is_harmless(text, run, bool(pairs) or is_bold)
        marks = run.marks if is_safe else "".join(f"\\{mark}" for mark in run.marks)
        piece.shown = run.closes + marks + run.opens
        piece.plain = piece.plain if piece.plain[0] == "~" else run.marks
    return pieces


def _pair_runs(text: str, runs: list[_MarkRun]) -> list[tuple[_MarkRun, _MarkRun, str]]:
    """Return each opening run with its closing run and their mark in Discord, inner pairs first.

    The marks that a pair uses are taken out of its runs. Discord pairs any two marks, across a whole message.
    CommonMark is stricter, but still reads emphasis into two globs or `2*3*4`. Where there is doubt a mark is text
    here, since a mark too many costs less than a character lost.
    """
    pairs = []
    waiting: list[_MarkRun] = []
    for run in runs:
        if len(run.marks) not in {"*": (1, 2, 3), "_": (1,), "~": (2,)}[run.marks[0]]:
            continue
        can_close = bool(waiting) and not _NEVER_CLOSES.match(text, run.start)
        while can_close and (opener := next((each for each in waiting[::-1] if _is_pair(each, run)), None)):
            if text[opener.end] == text[run.start - 1] == "/":  # **/node_modules/**
                waiting.remove(opener)
                break
            size = min(len(opener.marks), len(run.marks))
            pairs.append((opener, run, run.marks[:size].replace("_", "*")))
            opener.marks, run.marks = opener.marks[size:], run.marks[size:]
            waiting = [each for each in waiting if each.marks and each.start <= opener.start]
        if len(run.marks) == run.end - run.start and not _NEVER_OPENS.match(text, run.start):
            waiting = [*waiting[1 - MAX_OPEN_MARKS :], run]
    return pairs


def _is_pair(opener: _MarkRun, closer: _MarkRun) -> bool:
    if opener.marks[0] != closer.marks[:1] or closer.line - opener.line > MAX_LINE_BREAKS:
        return False
    return {len(opener.marks), len(closer.marks)} != {1, 2}


def _would_end_emphasis(pieces: list[_Piece], mark: str) -> bool:
    """Return whether code or a link among the pieces holds `mark`, which would end an emphasis around them.

    Discord looks for the end of an emphasis before it looks for code and links inside it.
    """
    needle = mark[:1] if len(mark) % 2 else mark
    return any(piece.is_verbatim and needle in piece.shown for piece in pieces)


def _is_harmless(text: str, run: _MarkRun, has_emphasis: bool) -> bool:
    """Return whether a mark that is text can go without a backslash, as in `snake_case` and `2 * 3`."""
    before, after = text[run.start - 1 : run.start], text[run.end : run.end + 1]
    if run.marks == "_":
        return after.isascii() and after.isalnum()
    is_bullet = before in ("", "\n") and after == " "
    return run.marks == "*" and (is_bullet or (before == after == " " and not has_emphasis))


class _InlineScanner:
    """One pass over a text, which settles everything but its emphasis."""

    def __init__(self, text: str, is_bold: bool) -> None:
        self.runs: list[_MarkRun] = []
        self._text = text
        self._is_bold = is_bold
        self._pieces: list[_Piece] = []
        self._word_end = 0  # of the last word that had a backslash
        self._is_path = False  # whether that word's backslashes are text
        self._unclosed: set[tuple[str, int]] = set()  # backticks and their line, not to be searched for twice

    def read(self) -> list[_Piece]:
        """Cut the text into pieces, and collect its runs of emphasis marks in `runs`."""
        text, at, line = self._text, 0, 0
        while found := _TOKEN.search(text, at):
            if between := text[at : found.start()]:
                self._pieces.append(_Piece(between, between))
            line += between.count("\n")
            piece, at = self._read_token(found, line)
            line += piece.shown.count("\n")
            self._pieces.append(piece)
        return [*self._pieces, _Piece(text[at:], text[at:])]

    def _read_token(self, found: re.Match[str], line: int) -> tuple[_Piece, int]:
        """Return the piece that begins at `found`, and where it ends."""
        written, (start, end) = found[0], found.span()
        match found.lastgroup:
            case "run":
                self.runs.append(_MarkRun(written, start, end, line, len(self._pieces)))
                return _Piece("", written), end
            case "ticks":
                return self._read_code(start, end, line)
            case "link":
                return self._read_link(found)
            case "url":
                return self._read_url(start, end)
            case "space":  # not an indent to Markdown, but trimmed from the start of a message
                return _Piece(ZERO_WIDTH + written, written), end
            case "backslash":
                return self._read_backslash(start)
            case "bold":
                return _Piece(render_inline(found["bold"], not self._is_bold), strip_markup(found["bold"]), True), end
            case "name" if (bare := written.rstrip(".-")).strip("_"):
                return _Piece(inline_code(bare) + written[len(bare) :], written, True), end
            case "name":
                return _Piece(escape_line(written), written), end
            case _:
                return _Piece("".join(f"\\{mark}" for mark in written), written), end

    def _read_url(self, start: int, end: int) -> tuple[_Piece, int]:
        """Read an address, in angle brackets where Discord would run it on to the next space, through any marks."""
        url, before, after = self._text[start:end], self._text[start - 1 : start], self._text[end : end + 1]
        if after.strip() in ("", "<") or before + after == "<>":
            return _Piece(url, url, True), end
        url = url.rstrip(".,:;\"']" if "(" in url else ".,:;\"'])")
        return _Piece(f"<{url}>", url, True), start + len(url)

    def _read_backslash(self, start: int) -> tuple[_Piece, int]:
        if start >= self._word_end:
            self._word_end = start + len(match_text(_REST_OF_WORD, self._text, start))
            self._is_path = bool(_PATH.match(self._text, start, self._word_end + 1))
        if self._is_path:
            return _Piece("\\", "\\"), start + 1
        return _Piece(self._text[start : start + 2], self._text[start + 1]), start + 2

    def _read_code(self, start: int, end: int, line: int) -> tuple[_Piece, int]:
        ticks = self._text[start:end]
        can_open = len(ticks) <= MAX_TICKS and (ticks, line) not in self._unclosed
        span = ticks + (match_text(_CODE_SPANS[len(ticks)], self._text, end) if can_open else "")
        code, is_like_fence = span[len(ticks) : -len(ticks)], "```" in span
        if not code or (is_like_fence and ("\n" in span or code.isspace())):
            self._unclosed.add((ticks, line))
            return _Piece("\\`" * len(ticks), ticks), end
        return _Piece(inline_code(code) if is_like_fence else span, code, True), start + len(span)

    def _read_link(self, found: re.Match[str]) -> tuple[_Piece, int]:
        start = found.start()
        is_web = (found["target"] or "").lstrip("<").startswith(("http://", "https://"))
        follows_name = found[0][0] == "[" and re.match(r"[\w\])]", self._text[start - 1 : start])
        if found["target"] and not is_web and follows_name:
            return _Piece("[", "["), start + 1  # code, as in handlers[name](event)
        shown = _render_web_link(found["label"], found["target"]) if is_web else _render_local_link(found)
        title = f" ({render_inline(found['title'])})" if found["title"] else ""
        return _Piece(shown + title, found[0], True), found.end()


def _render_web_link(label: str, target: str) -> str:
    if label in ("", target.strip("<>")):
        return render_inline(target.strip("<>"))
    words, target = render_inline(label), target.replace("`", "%60")
    # A backslash is not known to escape anything in a link's label.
    return f"{words} (<{target.strip('<>')}>)" if "\\" in words else f"[{words}]({target})"


def _render_local_link(found: re.Match[str]) -> str:
    label, target = found["label"], (found["target"] or "#").strip("<>")
    if target.startswith("#"):
        return render_inline(label)
    path, bare = target.removeprefix("file://"), label.strip("`")
    is_file_name = bare in path and not re.fullmatch(r"[A-Za-z ]+", bare)
    return inline_code(bare or path) if is_file_name else f"{render_inline(label)} ({inline_code(path)})"
