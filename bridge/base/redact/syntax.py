"""The pieces that patterns share, and the reading of a value as it is written.

Each piece also matches its escaped form, since much text is JSON, or JSON inside JSON. A value never takes a closing
quote or half an escape with it, so JSON stays JSON.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

MARK = "[REDACTED]"
JUDGED_CHARS = 120  # how much of a value is read before it is known to be a secret

Span = tuple[int, int]

# Tables keep their patterns as text until one is needed, since compiling them all would slow every command's start.
compile_once: Callable[[str], re.Pattern[str]] = cache(re.compile)

QUOTE = r"""(?:\\{0,7}+["'`])"""
SPACE = r"(?>(?:[ \t]|\\{1,4}+t){0,40})"
WORD_START = r"(?:(?<![a-z0-9_])|(?<=\\[nrt]))"
LINE_END = r"(?:\r?\n|(?:\\{1,4}+r)?\\{1,4}+n)"
MARGIN = rf"(?>(?: {{0,8}}+\d{{1,6}}+[|?\t])?[+-]?(?:> ?){{0,4}}{SPACE})"  # of a listing, a diff or a quotation
NEXT_LINE = rf"(?>{SPACE}{LINE_END}{MARGIN})"
GAP = rf"(?>{NEXT_LINE}|{SPACE})"

# What may stand between a sign and the quote of a literal.
_WRAPPERS = (
    r"(?:\[\]byte|secretstr|secretbytes|secret|string::from|string|some|buffer\.from|crypt|md5|password)\(",
    rf"field\({GAP}(?:default ?= ?)?",
    r"convertto-securestring (?:-string )?",
    rf"[(\[]{GAP}",
)
_OPENING = (
    rf"(?:(?:{'|'.join(_WRAPPERS)})?(?:[bru]{{1,2}}|u8|[ln@])?(?=\\{{0,7}}+[\"'](?![,)}}\]])))?"
    r"""(?:\*\*(?=`))?(?P<quote>"{3}(?!")|'{3}|(?:\\"){3}|\\{0,7}+["']|`(?!`)|\*\*(?=\w)|<!\[cdata\[)?"""
)
_ESCAPE = r"""\\++(?![nrt"'])"""


def _compile_run(of: str) -> re.Pattern[str]:
    return re.compile(rf"(?>(?:{of})+)")


IN_CODE = _compile_run(rf"""[^\s"'`\\&;,)}}<>|]++|[&;,)|](?=[\w!@#$%^*]++(?![=(.:-]))(?<![A-Za-z_\]][,)])|{_ESCAPE}""")
IN_SHELL = re.compile(rf"""[a-z]{{4}}(?: [a-z]{{4}}){{3}}(?=$|[\r\n"\\])|(?>(?:[^\s"'`\\]++|{_ESCAPE})+)""")
IN_CELL = _compile_run(rf"""[^\s"'`\\|]++|{_ESCAPE}""")
IN_ELEMENT = _compile_run(rf"""[^\s"\\<]++| (?=\w)|{_ESCAPE}""")
_IN_ESCAPED_QUOTES = _compile_run(rf"""[^"'\\\n]++|'(?=\w)|{_ESCAPE}""")
_IN_QUOTES = {
    '"': _compile_run(r'[^"\\\n]++|\\[^\n]'),
    "'": _compile_run(r"""[^'"\\\n]++|\\[^\n]|"(?![,:}\]\r\n]|$)"""),
    "`": _compile_run(rf"""[^`"\\\n]++|{_ESCAPE}"""),
    "**": _compile_run(rf"""[^\s*`"\\]++|\*(?!\*)|{_ESCAPE}"""),
    "<![cdata[": _compile_run(rf"""[^\]"\\\n]++|\](?!\])|{_ESCAPE}"""),
}
_ALONE = re.compile(rf"""{SPACE}(?:\Z|{LINE_END}|[|<"]|\\++"|(?<= )#)""")


class FoldedText(NamedTuple):
    """A text, with a lower-case copy for the patterns to search."""

    raw: str
    folded: str  # in lower case, with `?` for all that is not ASCII; unlike str.lower, this keeps every offset


class WrittenValue(NamedTuple):
    """A value found after a name, as it is written."""

    start: int
    head: str  # as much as is judged
    quote: str
    is_alone: bool  # nothing follows on its line, or in its cell or element
    reader: re.Pattern[str]


def fold_text(text: str) -> FoldedText:
    """Pair a text with its lower-case ASCII copy."""
    return FoldedText(text, text.encode("ascii", "replace").lower().decode())


def read_value(text: FoldedText, at: int, unquoted: re.Pattern[str]) -> WrittenValue | None:
    """Read the value at `at`, from inside its quotes if it has any. Return None if there is none."""
    opening = compile_once(_OPENING).match(text.folded, at)
    quote = opening and opening["quote"]
    start = opening.end() if opening and quote else at
    reader = _IN_QUOTES.get(quote, _IN_ESCAPED_QUOTES) if quote else unquoted
    head = reader.match(text.raw, start, start + JUDGED_CHARS)
    return head and WrittenValue(start, head[0], quote or "", bool(_ALONE.match(text.folded, head.end())), reader)


def locate_value(text: FoldedText, value: WrittenValue) -> Span:
    """Return the span of a whole value, less the punctuation that ends its statement or sentence."""
    whole = value.reader.match(text.raw, value.start)
    end = whole.end() if whole else value.start
    return value.start, end - (not value.quote and text.raw[end - 1] in ";.,")
