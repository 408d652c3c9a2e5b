"""Takes secrets out of text before it leaves the machine.

A secret is known by its shape (a provider's prefix) or by its place (after `PASSWORD=`), never by looking random
alone: hashes and ids look random too. Every pattern either consumes what it scans or scans a bounded stretch, which
keeps the time linear. A secret never takes a closing quote or half an escape with it, so JSON stays JSON.

Groups are atomic, `(?>(?:…)+)`, and never possessive, `(?:…)++`, which Python gets wrong before 3.11.5.
"""

import re
from collections.abc import Iterator

MARK = "[REDACTED]"

Span = tuple[int, int]


def redact(text: str) -> str:
    """`text` with each secret replaced by `[REDACTED]`."""
    # A mark can expose a neighbour that the secret hid, so look again after a change.
    while (cleaned := _blank_out(text)) != text:
        text = cleaned
    return text


def find_secrets(text: str) -> list[Span]:
    folded = text.encode("ascii", "replace").lower().decode()  # unlike str.lower, this keeps every offset
    return [*_shaped(text), *_placed(text, folded), *_assigned(text, folded)]


def _blank_out(text: str) -> str:
    spans = find_secrets(text)
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += text[done:start], MARK
        done = max(done, end)
    return "".join([*pieces, text[done:]])


# Secrets known by their shape


def _token(prefix: str, rest: str) -> re.Pattern[str]:
    """The prefix leads, so that the engine skips ahead to it. It must start a word, or follow an escape."""
    literal = re.escape(prefix)
    starts_word = rf"(?:(?<![\w-]{literal})|(?<=\\[nrt]{literal})|(?<=%3D{literal})|(?<=(?<![\w-])-{literal}))"
    return re.compile(rf"{literal}{starts_word}{rest}[\w-]*+", re.ASCII)


_PREFIXED = {
    "sk-": r"(?=[\w-]{0,80}?(?:[A-Z]|[a-z0-9]{20}))[\w-]{20}",  # OpenAI, Anthropic and their imitators
    "sk_": r"(?:(?:live|test)_[A-Za-z0-9]{16}|[a-f0-9]{40})",  # Stripe, ElevenLabs
    "rk_": r"(?:live|test)_[A-Za-z0-9]{16}",
    "whsec_": r"[A-Za-z0-9+/=]{24,}+",
    "gh": r"[pousr]_[A-Za-z0-9]{30}",
    "github_pat_": r"\w{30}",
    "gl": r"(?:pat|dt|rt|ptt)-[\w-]{20}",
    "xox": r"[abeprs]-\d[\w-]{10}",
    "xapp-": r"\d-[\w-]{10}",
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35}",
    "GOCSPX-": r"[\w-]{20}",
    "ya29.": r"[\w.-]{30,}+",
    "npm_": r"[A-Za-z0-9]{36}",
    "pypi-": r"AgE[\w-]{40}",
    "hf_": r"[A-Za-z0-9]{30}",
    "gsk_": r"[A-Za-z0-9]{40}",
    "xai-": r"[A-Za-z0-9]{40}",
    "pplx-": r"[A-Za-z0-9]{40}",
    "r8_": r"[A-Za-z0-9]{36}",
    "key_": r"[a-f0-9]{64}",  # Cursor
    "crsr_": r"[A-Za-z0-9]{32}",
    "SG.": r"[\w-]{22}\.[\w-]{40}",
    "do": r"[opr]_v1_[a-f0-9]{64}",
    "dckr_pat_": r"[\w-]{20}",
    "shp": r"(?:at|ca|pa|ss)_[a-f0-9]{32}",
    "sbp_": r"[a-f0-9]{40}",
    "sb_secret_": r"[\w-]{20}",
    "lin_api_": r"[A-Za-z0-9]{32}",
    "ntn_": r"[A-Za-z0-9]{40}",
    "hvs.": r"[\w-]{40}",
    "AGE-SECRET-KEY-1": r"[A-Z0-9]{50}",
    "eyJ": r"[\w-]{8,}+\.[\w-]{2,}+(?>(?:\.[\w-]++){1,3})",  # a JWT
}
_TOKENS = [(prefix, _token(prefix, rest)) for prefix, rest in _PREFIXED.items()]

# These two have no prefix, so they are found by their middle, and their start is looked up afterwards.
_MIDDLES = [
    (re.compile(r"[MNO][\w-]{22,27}\Z", re.ASCII), re.compile(r"\.[A-Z][\w-]{5}\.[\w-]{27,}+", re.ASCII)),  # Discord
    (re.compile(r"\d{8,10}\Z", re.ASCII), re.compile(r":AA[\w-]{33,}+", re.ASCII)),  # Telegram
]

# What parts a key's lines: line ends, escaped or not, and the margins of diffs, listings and string literals.
_MARGIN = r"(?>(?:\\++[nr]|[^A-Za-z0-9/]|\d{1,6}+(?=[|:→\t ])){0,60})"
_KEY_NOTE = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,100}+"
_KEY_LINE = r"[A-Za-z0-9+/=]"
_LAST_LINES = rf"(?:(?:{_MARGIN}(?!END ){_KEY_LINE}++){{1,2}}?(?={_MARGIN}END ))?"
_PRIVATE_KEY = re.compile(
    rf"-----BEGIN [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----(?>(?:{_MARGIN}{_KEY_NOTE}){{0,4}}){_MARGIN}"
    rf"({_KEY_LINE}{{20,}}+(?>(?:{_MARGIN}{_KEY_LINE}{{20,}}+)*){_LAST_LINES})"
)
# A diff or `tail` can show a key without its start, or a new key straight after the old one's short last line.
_KEY_ENDING = re.compile(
    rf"(?:(?<![A-Za-z0-9/\\])|(?<=\\[nr]))([A-Za-z0-9/]{_KEY_LINE}{{39,}}+"
    rf"(?>(?:(?:{_MARGIN}(?!END ){_KEY_LINE}{{1,19}}+)??{_MARGIN}{_KEY_LINE}{{20,}}+)*){_LAST_LINES})"
    rf"({_MARGIN}END [A-Z0-9 ]{{0,20}}PRIVATE KEY)?"
)


# No secret of a known shape is shorter than this run, and looking only in such runs spares most of a text.
_AS_RUNS = bytes(ord("x" if re.match(rb"[\w.+/=:-]", bytes([byte])) else " ") for byte in range(256))
_LONG_RUN = re.compile(b"x" * 16 + b"x*")


def _shaped(text: str) -> Iterator[Span]:
    runs = _LONG_RUN.finditer(text.encode("ascii", "replace").translate(_AS_RUNS))
    long_words = " ".join([text[run.start() : run.end()] for run in runs])
    for prefix, pattern in _TOKENS if long_words else ():
        if prefix in long_words:
            yield from (found.span() for found in pattern.finditer(text))
    for head, middle in _MIDDLES if long_words else ():
        for found in middle.finditer(text):
            start = head.search(text, max(0, found.start() - 28), found.start())
            if start and _is_random(text[start.start() : found.end()]):
                yield start.start(), found.end()
    if "PRIVATE KEY" in text:
        yield from (found.span(1) for found in _PRIVATE_KEY.finditer(text))
        yield from (found.span(1) for found in _KEY_ENDING.finditer(text) if found[2])


# Secrets known by their place. These patterns read the text in lower case.

_QUOTE = r"""(?:\\{0,7}+["'`])"""
_CREDENTIAL = r"[\w.~+/=:-]"
_PLACES = [
    re.compile(pattern)
    for pattern in (
        r"""://[^\s:/"'\\\[]{0,200}+:(?!\d{1,5}[?#,])([^\s/"'`\\]{1,400})@""",
        rf"""curl [^\n]{{0,300}}?(?<= )(?:-u|--user)[ =]{_QUOTE}?[^\s:"']{{1,100}}+:([^\s"'`\\]++)""",
        rf"""mysql(?:dump|admin)? [^\n|;&\\]{{0,300}}?(?<= )-p(?!\d{{1,5}}\b){_QUOTE}?([^\s"'`\\]{{4,}}+)""",
        r"discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks/\d{1,20}/([\w-]{20,}+)",
        r"hooks\.slack\.com/services/\w{1,20}/\w{1,20}/(\w{20,}+)",
        rf"authorization{_QUOTE}?\]? ?[:=,] ?{_QUOTE}?(?:basic|bearer|bot|token) ({_CREDENTIAL}{{8,}}+)",
    )
]
_LIKELY_PLACES = [  # where prose and code are as common as secrets
    re.compile(pattern)
    for pattern in (
        rf"authorization{_QUOTE}?\]? ?[:=] ?{_QUOTE}?(?:[a-z-]{{2,12}} )?({_CREDENTIAL}{{12,}}+)",
        # A password with a slash in it, or a token in the user's place.
        r"://(?:[\w.-]{0,80}+:(?!/|\d{1,5}/|port/)|(?=\w{20,200}+@))([\w+/=-]{8,200}+)@",
        rf"bearer ({_CREDENTIAL}{{16,}}+)",
        rf"""cookie{_QUOTE}?: ?{_QUOTE}?[\w.-]{{1,80}}+=([^\s"'`\\;]++(?>(?:; [\w.-]{{1,80}}+=[^\s"'`\\;]++)*))""",
        rf"--(?:password|token|api-key|secret) {_QUOTE}?({_CREDENTIAL}{{6,}}+)",
        r"&(?:sig|x-amz-signature)=([\w%+/=-]{20,}+)",
    )
]


def _placed(text: str, folded: str) -> Iterator[Span]:
    for pattern in _PLACES:
        for found in pattern.finditer(folded):
            value = text[found.start(1) : found.end(1)]
            if not _STAND_IN.match(value) and not (found[0].startswith("auth") and _PLAIN_WORD.fullmatch(value)):
                yield found.span(1)
    for pattern in _LIKELY_PLACES:
        for found in pattern.finditer(folded):
            value = text[found.start(1) : found.end(1)]
            if _is_random(value) and not _STAND_IN.match(value) and not _CODE.match(value):
                yield found.span(1)


# Secrets known by the name that they are assigned to

_ASSIGNMENT = re.compile(
    r"(?:secret|token|pass|pw|key|credential|auth|salt)[\w-]{0,40}+"
    rf"(?P<sign>{_QUOTE}?\]?(?:: ?(?:str|string) ?=|[ \t]{{0,30}}+(?::=|=>|=(?!=)|:(?!:)))[ \t]{{0,30}}+)"
    r"""(?P<quote>\\{0,7}+["'])?"""
)
_NAME_START = re.compile(r"(?:(?<!\\)|(?![nrt]))[A-Za-z0-9_-]*\Z")
_LINE_START = re.compile(r"""(?:^|[\n|]|\\n|": ?")[+-]?(?:export )?\Z""")  # also in a diff, a listing or JSON
_NAME_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STAGE = r"(?:_(?:prod|production|dev|test|staging|live|local|old|new|base|value|v))*"
# How a name ends that tells about a secret and does not hold one.
_ABOUT = r"(?<=_)(?:ids?|ur[il]|endpoint|address|arn|name|file|path|dir|hashers?|algorithm|regex|pattern)$"
_PASSWORD_NAME = re.compile(rf"(?:password|passwd|passphrase|_pwd?|(?:db|smtp|mail|user|admin|auth)_?pass){_STAGE}$")
_SECRET_NAME = re.compile(
    r"(?:secret|token|credentials?|_pass"
    rf"|(?:api|access|private|secret|signing|encryption|master|auth|license|account|app|service|role)_?key){_STAGE}$"
)
_DOUBTFUL_NAME = re.compile(
    rf"(?:_keys?|(?:^|_)(?:auth|salt|pass)){_STAGE}$|(?:^|_)(?:secret|token|password|api_key)s?(?:$|_(?!.*{_ABOUT}))"
)
_ONES_PASSWORD = re.compile(rf"(?:^|_)password_(?!.*{_ABOUT})")
_HARMLESS_NAME = re.compile(r"(?:^|_)(?:public|publishable|cache|page|next|max|min|num|eos|bos|pad|idempotency)_")

_PEEK = 300  # how much of a value is judged
_ESCAPE = r"""\\++(?![nrt"'])"""
_ENV_VALUE = re.compile(rf"""[a-z]{{4}}(?: [a-z]{{4}}){{3}}(?=$|[\r\n"\\])|(?>(?:[^\s"'`\\]|{_ESCAPE})+)""")
_BARE_VALUE = re.compile(rf"""(?>(?:[^\s"'`\\&;,)}}<>]|{_ESCAPE})+)""")
_QUOTED_VALUES = {
    '"': re.compile(r'(?>(?:[^"\\\n]|\\[^\n])+)'),
    "'": re.compile(r"""(?>(?:[^'"\\\n]|\\[^\n]|"(?![,}\]]|$))+)"""),
}
_ESCAPED_VALUE = re.compile(rf"""(?>(?:[^"'\\\n]|'(?=\w)|{_ESCAPE})+)""")

_STAND_IN = re.compile(
    r"\[REDACTED\]|\$[({]|\$(?:[A-Z_][A-Z0-9_]*+|[A-Za-z_:]++)(?!\w)|[{<]|#\{|%(?:s$|\(|\w++%)|[*.…•]++$"
    r"|(?i:(?:[a-z]{2,4}[-_])?(?:x{3,}+$|\.\.\.|your[-_ ])|(?:true|false|null|none|nil|undefined|pass|password)$)"
)
_CODE = re.compile(
    r"[\s,:;)\]}+]|[\[(!]*+[A-Za-z_][\w.:]*+[(\[](?:$|[\w.,]*+[)\]]*+[,;]?$)|[A-Za-z_]\w{0,24}+(?>(?:\??\.[A-Za-z_]\w{0,40}+)+)[!,;)]*+$"
    r"|[A-Za-z_]++[,)]++$|(?:\.{0,2}|~)/[a-z_.-]++(?:/|$)|.*\$\(\w++ "
)
_DOTTED_WORDS = re.compile(r"(?!.*(?i:pass|pw|secret|env))\w++(?>(?:\.\w++)+)")  # unlike code that fetches a password
_CALL = re.compile(r"[\w.]*+[(\[]")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z_-]+\.?|[A-Z_]+")
_TYPE_NAME = re.compile(r"(?i:str|string|bytes|int|number|bool|boolean|any|secretstr|optional.*|required)\??")
_WORDY = re.compile(r"_*(?>(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|v(?=\d))(?:\d{1,3}+(?![A-Za-z]))?[-_./ ]?)+)")


def _assigned(text: str, folded: str) -> Iterator[Span]:
    done = 0
    for found in _ASSIGNMENT.finditer(folded):
        start = found.end()
        if start < done:
            continue
        before = _NAME_START.search(text, max(0, found.start() - 40), found.start())
        name = (before[0] if before else "") + text[found.start() : found.start("sign")]
        sign, quote = found["sign"], found["quote"]
        is_env = name.isupper() and sign == "="
        reader = _QUOTED_VALUES.get(quote, _ESCAPED_VALUE) if quote else _ENV_VALUE if is_env else _BARE_VALUE
        peek = reader.match(text, start, start + _PEEK)
        if not peek or (not quote and not is_env and _CALL.match(peek[0])):
            continue
        ends_line = text[peek.end() : peek.end() + 1] in ("", "\n", "\r", "\\", '"')
        is_literal = is_env or (name.isupper() and (bool(quote) or (sign == ": " and ends_line)))
        at = found.start("sign") - len(name)
        is_line = sign == "=" and ends_line and _LINE_START.search(text, max(0, at - 12), at)
        if _is_secret(name, peek[0], is_quoted=bool(quote), is_literal=is_literal, is_env_line=bool(is_line)):
            done = (reader.match(text, start) or peek).end()
            yield start, done - (is_env and not quote and text[done - 1] == ";")


def _is_secret(name: str, value: str, *, is_quoted: bool, is_literal: bool, is_env_line: bool) -> bool:
    """`is_literal`: written as settings are, so that a plain word is the value itself and not a variable."""
    words = "_".join(_NAME_WORDS.findall(name)).lower()
    if _HARMLESS_NAME.search(words) or _STAND_IN.match(value) or _TYPE_NAME.fullmatch(value):
        return False
    if _CODE.match(value):
        return is_env_line and bool(_PASSWORD_NAME.search(words) and _DOTTED_WORDS.fullmatch(value))
    if _PASSWORD_NAME.search(words):
        if is_literal or is_env_line:
            return value != name
        is_label = " " in value or not value.isascii() or ("passw" in value.lower() and _WORDY.fullmatch(value))
        if is_quoted:
            return len(value) >= 4 and not (is_label and not _has_digit(value))
        return len(value) >= 6 and _has_digit(value) and not is_label
    if _SECRET_NAME.search(words):
        if is_literal and not (is_quoted and _WORDY.fullmatch(value) and not words.endswith(("secret", "key"))):
            return len(value) >= 4 and value != name
        return len(value) >= 12 and " " not in value and _is_random(value)
    if is_literal and _ONES_PASSWORD.search(words):
        return len(value) >= 6 and _has_digit(value) and value[0].isalpha() and " " not in value
    is_doubtful = _DOUBTFUL_NAME.search(words) and (name.isupper() or words == "auth")
    return bool(is_doubtful) and len(value) >= 16 and " " not in value and _is_random(value)


def _has_digit(value: str) -> bool:
    return any(character.isdigit() for character in value)


def _is_random(value: str) -> bool:
    """Neither words, as a name is, nor just a number."""
    value = value[:_PEEK]
    is_mixed = _has_digit(value) or not (value.islower() or value.isupper())
    return is_mixed and value.isascii() and any(map(str.isalpha, value)) and not _WORDY.fullmatch(value)
