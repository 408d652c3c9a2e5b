"""Reads a name and its value as they are written, and judges whether that value is a secret."""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache
from typing import Literal, NamedTuple

# Reading a value. Each piece of a pattern also matches its escaped form, since much text is JSON, or JSON inside JSON.
# A value never takes a closing quote or half an escape with it, so JSON stays JSON.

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


# Classifying a name, such as `DB_PASSWORD` or `nextPageToken`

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


def _join_words(name: str) -> str:
    """Convert a name in any casing to snake case, without its digits."""
    return "_".join(_WORDS.findall(name)).lower()


@lru_cache(maxsize=4096)
def classify_name(name: str) -> SecretName | None:
    """Return what kind of secret a name suggests, or None if it suggests none."""
    words, is_upper = _join_words(name), name.isupper()
    if words in _SHORT_FOR_PASSWORD:
        return SecretName(words, "password", is_upper, is_unsure=True)
    kind = next((kind for kind, pattern in _NAME_RULES if compile_once(pattern).search(words)), None)
    if kind == "doubtful" and is_upper and _ONES_PASSWORD.search(words):
        return SecretName(words, "password", is_upper, is_unsure=True)
    if kind is None or (kind == "doubtful" and not is_upper and words != "auth"):
        return None
    return SecretName(words, kind, is_upper, is_unsure=kind != "doubtful" and bool(_NAMES_A_MESSAGE.search(words)))


# Telling a secret from a placeholder, code, a type or a label


class ValueContext(IntEnum):
    """Where a value stands. The higher, the less it needs to look like a secret."""

    PROSE = 0  # among words or code, where only digits or symbols give a password away
    ALONE = 1  # by itself after a name, where an unusual word does too
    LABELLED = 2  # by itself after a colon, where any word does that is no type and no remark
    STRING = 3  # in a string literal, which is the value itself unless it is a message
    CONFIG = 4  # written as settings are, where even a plain word is the value and not a variable


_PLACEHOLDER = re.compile(
    r"\[REDACTED\]|\$[({]|\$(?:[A-Z_][A-Z0-9_]*+|[A-Za-z_:]++|\d\d?)(?![\w!#%*^@$])|[{<]|#\{|%(?:s$|\(|\w++%)|[*.…•]++$"
    r"|(?i:(?:[a-z]{2,4}[-_])?(?:x{3,}+$|\.\.\.|…|your[-_ ]|(?:insert|replace|enter|paste)[-_ ])|[a-z_-]*[-_]here$"
    r"|(?:true|false|yes|no|on|off|[01]|null|none|nil|undefined|pass|password|todo|tbd|change[-_]?me)$)"
)
_CODE = re.compile(
    r"[\s,:;)\]}+]|[\[(!]*+[A-Za-z_][\w.:]*+[(\[](?:$|[\w.,\[]*+[)\]]*+[,;]?$)"
    r"|[A-Za-z_]\w{0,24}+(?>(?:\??\.[A-Za-z_]\w{0,40}+)+)[!,;:)]*+$"
    r"|[A-Za-z_]++[,)]++$|(?:\.{0,2}|~)/[a-z_.-]++(?:/|$)|.*\$\(\w++ "
)
_EXPRESSION = re.compile(r"[&*!@$:-]{0,2}[\w.:]*+(?:[(\[]|->)|[&*!@:-]{1,2}[A-Za-z_.-]++$|[=>~^\\]")
_URL_VERSION_OR_PATH = re.compile(
    r"[a-z]++://|[v^~]?\d++\.\d++\.\d|[\w./-]+\.[a-z]{1,4}(?::\d++)*$|[a-z.-]++/[a-z0-9_./-]*+$"
)
_DOTTED_WORDS = re.compile(r"(?!.*(?i:pass|pw|secret|env))\w++(?>(?:\.\w++)+)")  # unlike code that fetches a password
_TYPE_NAME = re.compile(
    r"(?i:str|string|bytes|int|number|bool|boolean|any|secretstr|optional.*|required|n?varchar2?)\??"
)
# What else stands by itself after `password:`, in a declaration or in a note about the password.
_NO_PASSWORD = re.compile(
    r"(?i:char|bytea|bytearray|blob|binary|float|double|integer|object|dict|list|array|void|symbol|buffer|input|self"
    r"|hash|bcrypt|scrypt|argon|digest|cipher|masked|unset|absent|needs?|reset|stale|okay|good|none|ask|mine|yours"
    r"|below|above|later|lost|what|which|sorry|error|fail|success|match|differs|unchanged|auto|random|example"
    r"|minimum|maximum)"
)
# Statements, types and variables, which follow `password:` in code. In prose they may well be the password.
_CODE_WORD = re.compile(
    r"return|raise|break|continue|yield|retry|Secret|Uuid|Scalars?|Option|Maybe|Schema"
    r"|body|payload|params|args|form|request|config|state"
)
_PLAIN_PASSWORD = re.compile(r"[^\W\d_]{4,}|\d{4,}|[a-z]{3,}(?:-[a-z]{3,})+")
_PART_OF_A_REMARK = re.compile(r"non|one|time|min|max|user|per|pre|see|use")  # as in `one-time`
_NAMES_A_LIMIT = re.compile(r"(?:^|_)(?:min|max|num)_")
# Words that are passwords far more often than anything else, even in the middle of a sentence.
_COMMON_PASSWORDS = re.compile(r"(?i:letmein|qwerty(?:uiop)?|iloveyou|opensesame|swordfish|asdfgh(?:jkl)?|topsecret)")
_IDENTIFIER = re.compile(
    r"[A-Z]\w*(?:Key|Credential|Token|Secret)(?:[A-Z][a-z]{2,}+|s){0,3}\W*$"  # a class
    r"|(?=(?:.*?(?<![a-z0-9])[a-z]{4}){2})[a-z0-9]{0,12}+(?:[_-]++[a-z0-9]{1,12}+){2,9}$(?<![a-f0-9]{12})"  # snake case
)
_TEMPLATE = re.compile(r"\$\{\w|\{[a-z_]*+\}|%s(?!\w)")
_TERM = re.compile(
    r"(?i:(?:scram|hmac)?-?(?:sha|md|aes|rsa|argon|pbkdf|base|utf|oauth|u?int|ed|x|hs|rs|es|ipv|tls)-?\d{1,5}"
    r"(?![0-9])[a-z/_-]*|1password|[\d.,:]+[a-z]{1,7}|\d+(?:[.,:-]\d+)+)"
)
_WORDY = re.compile(r"_*(?>(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|v(?=\d))(?:\d{1,3}+(?![A-Za-z]))?[-_./ ]?)+)")
_PHRASE = re.compile(r"(?>(?:[^\W\d_]|['’.,:!?()/-]|\b\d++\b)+)")
_SUBJECT = re.compile(r"(?i:passw|passphrase|token|secret|key|credential)")
_COMMON_WORD = re.compile(
    r"[a-z]{2,}(?:ed|ing|ion|ly|ble|ive|ment|ory|less|ure|ous|ent)|pass[a-z]*|an?|the|is|are|be|was|not?|too?|of|in|or|and|it|for"
    r"|must|can|cannot|please|your?|this|that|now|still|wrong|(?:in)?correct|(?:in)?valid|empty|blank|short|long|weak|strong"
    r"|set|same|hidden|unknown|default|plain(?:text)?|text|value|field|argument|parameter|variable|internal|external"
    r"|automatic|temporary|generate|ok|fine|gone|safe|right|there|here"
    r"|flag|none|done|never|always|also|just|then|sent|read|kept|shown|given|candidate|credentials?"
)
_LABEL = re.compile(r"(?=.*(?i:passw))[A-Za-z_./ -]++\d?[A-Za-z_]*+[:,.]?")  # such as `new_password2`
_ONE_WORD = re.compile(r"[A-Za-z][a-z]{3,}|\d{4,}")
_DIGIT = re.compile(r"\d")
_JSON_LETTER = re.compile(r"\\+u[0-9a-f]{4}")
_PASSWORD_SYMBOL = re.compile(r"[!@#$%^&*]\w")


def is_secret(name: SecretName, value: str, context: ValueContext, *, is_quoted: bool) -> bool:
    """Return whether the value that is given to a name is a real secret, and no placeholder, code, type or label."""
    value = _JSON_LETTER.sub("é", value)
    is_plain_setting = context is ValueContext.CONFIG and not is_quoted
    if is_placeholder(value) or _TYPE_NAME.fullmatch(value) or _repeats_name(name, value):
        return False
    if is_code(value):
        return is_plain_setting and name.kind == "password" and bool(_DOTTED_WORDS.fullmatch(value))
    if context < ValueContext.CONFIG and _TEMPLATE.search(value):
        return False
    may_be_code = context < ValueContext.STRING or (context is ValueContext.STRING and not is_quoted)
    if may_be_code and (_EXPRESSION.match(value) or is_common_word(value.rstrip(".,:"))):
        return False
    is_limit = value.isdigit() and _NAMES_A_LIMIT.search(name.words)
    if context is ValueContext.LABELLED and (is_limit or _CODE_WORD.fullmatch(value)):
        return False
    if name.is_unsure:
        if value.isdigit():
            return False
        if is_plain_setting or name.kind == "password":
            return _is_password(value, min(context, ValueContext.ALONE))
        return _is_key(value)
    if name.kind == "password":
        return _is_password(value, context)
    if name.kind == "token" and context is ValueContext.CONFIG:
        is_constant = is_quoted and _WORDY.fullmatch(value) and not name.words.endswith(("secret", "key"))
        return len(value) >= 4 and not is_constant and not _is_message(value)
    min_length = 16 if name.kind == "doubtful" or context is ValueContext.PROSE else 12
    return len(value) >= min_length and _is_key(value)


def is_plain_password(value: str) -> bool:
    """Return whether a word after `Password:` in prose is the password itself, and no remark about it."""
    if not _PLAIN_PASSWORD.fullmatch(value) or is_placeholder(value) or _TYPE_NAME.fullmatch(value):
        return False
    if _SUBJECT.search(value) and value.lower() != "secret":
        return False
    parts = value.split("-")
    return not any(is_common_word(p) or _NO_PASSWORD.fullmatch(p) or _PART_OF_A_REMARK.fullmatch(p) for p in parts)


def _is_key(value: str) -> bool:
    """Return whether a value is long and random enough for a key, and is no URL, path or identifier."""
    if len(value) < 12 or " " in value or not is_random(value):
        return False
    return not _URL_VERSION_OR_PATH.match(value) and not (len(value) <= NAME_CHARS and _IDENTIFIER.match(value))


def _is_password(value: str, context: ValueContext) -> bool:
    """Return whether a value looks enough like a password for where it stands."""
    is_label = bool(_LABEL.fullmatch(value))
    if context is ValueContext.CONFIG:
        return value != "\\" and not _is_message(value) and not (is_label and value.endswith(","))
    if context is ValueContext.STRING:
        is_wording = _is_phrase(value) and (" " in value or not value.isascii()) and not _is_passphrase(value)
        return len(value) >= 4 and not is_wording and not (is_label and not _has_digit(value))
    value = value.rstrip(".,")
    if _COMMON_PASSWORDS.fullmatch(value) or (
        context is ValueContext.LABELLED and not is_label and _is_lone_word(value)
    ):
        return True
    if len(value) < 6 or is_label or " " in value or not value.isascii():
        return False
    is_mixed = _has_digit(value) or bool(_PASSWORD_SYMBOL.search(value))
    is_unusual_word = len(value) >= 8 and value.isalpha() and value.islower() and not is_common_word(value)
    is_suspicious = is_mixed or (is_unusual_word and context >= ValueContext.ALONE)
    return is_suspicious and not _TERM.fullmatch(value) and not _URL_VERSION_OR_PATH.match(value)


def _is_lone_word(value: str) -> bool:
    """Return whether it is one word or number that says nothing about a password, and so is likely to be one."""
    return bool(_ONE_WORD.fullmatch(value)) and not is_common_word(value) and not _NO_PASSWORD.fullmatch(value)


def _repeats_name(name: SecretName, value: str) -> bool:
    """Return whether the value only repeats its name, as in `SET_PASSWORD = "auth/setPassword"`."""
    return len(value) <= NAME_CHARS and not _has_digit(value) and _join_words(value.rpartition("/")[2]) == name.words


def _is_phrase(value: str) -> bool:
    return all(_PHRASE.fullmatch(word) for word in value.split())


def _is_message(value: str) -> bool:
    """Return whether the value is a sentence about a secret, such as "Invalid password"."""
    if " " not in value or not value[0].isupper() or not _is_phrase(value):
        return False
    return bool(_SUBJECT.search(value)) or any(word.islower() and is_common_word(word) for word in value.split())


def _is_passphrase(value: str) -> bool:
    words = value.split()
    is_plain = value.isascii() and value.islower() and all(map(str.isalpha, words))
    return is_plain and len(words) >= 4 and sum(map(is_common_word, words)) <= 1


def _has_digit(value: str) -> bool:
    return bool(_DIGIT.search(value))


def is_placeholder(value: str) -> bool:
    """Return whether the value is a placeholder, such as `$TOKEN`, `<key>` or `xxx`."""
    return bool(_PLACEHOLDER.match(value))


def is_code(value: str) -> bool:
    """Return whether the value reads as code or a path, such as `config.token` or `get_key()`."""
    return bool(_CODE.match(value))


def is_common_word(word: str) -> bool:
    """Return whether the word is likely to occur in a sentence about a password."""
    return bool(_COMMON_WORD.fullmatch(word.lower()))


def is_random(value: str) -> bool:
    """Return whether the value looks random: neither words, as a name is, nor just a number."""
    value = value[:JUDGED_CHARS]
    is_mixed = _has_digit(value) or not (value.islower() or value.isupper())
    return is_mixed and value.isascii() and any(map(str.isalpha, value)) and not _WORDY.fullmatch(value)
