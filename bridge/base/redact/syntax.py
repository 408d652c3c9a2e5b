"""How a name and its value are written, and what a name such as `DB_PASSWORD` promises about its value."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal, NamedTuple

# --- The pieces that patterns share, and the reading of a value as it is written.
# Each piece also matches its escaped form, since much text is JSON, or JSON inside JSON. A value never takes a closing
# quote or half an escape with it, so JSON stays JSON.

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


# --- Classifies a name such as `DB_PASSWORD` or `nextPageToken` by the kind of secret that it suggests.

# A password can be any word. A token looks random, unless it is plainly a setting. The rest must look random.
SecretKind = Literal["password", "token", "doubtful"]

NAME_HINTS = ("secret", "token", "pass", "pw", "key", "credential", "auth", "salt", "psk", "_pat")  # every name has one
NAME_CHARS = 80

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STAGE = r"(?:_(?:prod|production|dev|test|staging|live|local|old|new|base|value|data|v))*$"
_KEY_USES = (
    "api|access|private|secret|signing|signature|encryption|master|auth|license|account|app|service|role|client|admin"
    "|subscription|shared|hmac|jwt|aes"
)
# How a name ends that tells about a secret and does not hold one.
_ABOUT = r"(?<=_)(?:ids?|ur[il]|endpoint|address|arn|name|file|path|dir|hashers?|algorithm|regex|pattern)$"
# The first that fits decides. A harmless word counts only where it qualifies the last one: a `CACHE_KEY` is harmless,
# and a `CACHE_PASSWORD` is not.
_NAME_RULES: list[tuple[SecretKind | None, str]] = [
    (None, r"(?:^|_)(?:page|next|continuation|max|min|num|eos|bos|pad)_token$"),
    (None, r"(?:^|_)(?:(?:public|publishable)(?:_api)?|cache|page|next|max|min|idempotency|gpg)_keys?$"),
    ("password", rf"(?:password|passwd|passphrase|_pwd?|(?:^|_)psk){_STAGE}"),
    ("password", rf"(?:db|smtp|mail|user|admin|auth|root|require|store|key|become|ssh|wifi|mqtt)_?pass{_STAGE}"),
    ("token", rf"(?:secret|token|credentials?|_pass|(?:{_KEY_USES})_?key){_STAGE}|api_keys$"),
    (None, r"(?:^|_)(?:public|publishable)_(?!.*(?:secret|password))"),
    ("doubtful", rf"(?:_keys?|_pat|(?:^|_)(?:auth|salt)){_STAGE}"),
    ("doubtful", rf"(?:^|_)(?:secret|token|password|api_key)s?(?:$|_(?!.*{_ABOUT}))"),
]
_SHORT_FOR_PASSWORD = ("pass", "pwd", "pw")
_ONES_PASSWORD = re.compile(rf"(?:^|_)password_(?!.*{_ABOUT})")
_NAMES_A_MESSAGE = re.compile(
    r"(?:^|_)(?:invalid|wrong|incorrect|bad|weak|empty|missing|expired|no|err|error|msg|message|label|hint|prompt"
    r"|text|title|enter|forgot|reset|change|show|hide|header|field|param|attr|allow|use|has|is)_(?:[a-z]+_)?[a-z]+$"
    r"|^(?:key|env|pref)_(?!(?:store_)?pass(?:phrase)?$|store_)"
)


class SecretName(NamedTuple):
    """A name that suggests a secret value."""

    words: str  # in lower case, joined by `_`
    kind: SecretKind
    is_upper: bool
    is_unsure: bool  # `INVALID_PASSWORD` and `pass` name other things more often than a secret


def join_words(name: str) -> str:
    """Convert a name in any casing to snake case, without its digits."""
    return "_".join(_WORDS.findall(name)).lower()


@lru_cache(maxsize=4096)
def classify_name(name: str) -> SecretName | None:
    """Return what kind of secret a name suggests, or None if it suggests none."""
    words, is_upper = join_words(name), name.isupper()
    if words in _SHORT_FOR_PASSWORD:
        return SecretName(words, "password", is_upper, is_unsure=True)
    kind = next((kind for kind, pattern in _NAME_RULES if compile_once(pattern).search(words)), None)
    if kind == "doubtful" and is_upper and _ONES_PASSWORD.search(words):
        return SecretName(words, "password", is_upper, is_unsure=True)
    if kind is None or (kind == "doubtful" and not is_upper and words != "auth"):
        return None
    return SecretName(words, kind, is_upper, is_unsure=kind != "doubtful" and bool(_NAMES_A_MESSAGE.search(words)))
