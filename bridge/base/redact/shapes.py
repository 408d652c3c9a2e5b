"""Finds the secrets known by their shape (tokens, private keys) or their place (a URL, a header, a command)."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from bridge.base.redact.values import (
    GAP,
    IN_SHELL,
    QUOTE,
    FoldedText,
    SecretName,
    Span,
    ValueContext,
    compile_once,
    is_code,
    is_placeholder,
    is_random,
    is_secret,
    locate_value,
    read_value,
)


@cache
def _compile_token(prefix: str, rest: str) -> re.Pattern[str]:
    """Compile the pattern for one provider's token. The prefix leads, so that the engine skips ahead to it."""
    literal = re.escape(prefix)
    starts = (
        rf"(?<![\w-]{literal})",  # a word
        rf"(?<=\\[nrt]{literal})|(?<=%3D{literal})",  # what follows an escape
        rf"(?<=(?<![\w-])-{literal})",  # a line that a diff removes
        rf"(?<=_{literal})(?=[A-Za-z0-9-]{{1,200}}+_(?!\w))",  # italics
    )
    starts_word = f"(?:{'|'.join(starts)})"
    return re.compile(rf"{literal}{starts_word}{rest}[\w-]*+", re.ASCII)


_PREFIXED = {
    "sk-": r"(?=[\w-]{0,80}?(?:[A-Z]|[a-z0-9]{20}))[\w-]{20}",  # OpenAI, Anthropic and their imitators
    "sk_": r"(?:(?:live|test)_[A-Za-z0-9]{16}|[a-f0-9]{40})",  # Stripe, ElevenLabs
    "rk_": r"(?:live|test)_[A-Za-z0-9]{16}",
    "whsec_": r"[A-Za-z0-9+/=]{24,}+",
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"[A-Za-z0-9]{30}"),
    "github_pat_": r"\w{30}",
    **dict.fromkeys(("glpat-", "gldt-", "glrt-", "glptt-"), r"[\w-]{20}"),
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
    **dict.fromkeys(("doo_v1_", "dop_v1_", "dor_v1_"), r"[a-f0-9]{64}"),
    "dckr_pat_": r"[\w-]{20}",
    **dict.fromkeys(("shpat_", "shpca_", "shppa_", "shpss_"), r"[a-f0-9]{32}"),
    "sbp_": r"[a-f0-9]{40}",
    "sb_secret_": r"[\w-]{20}",
    "lin_api_": r"[A-Za-z0-9]{32}",
    "ntn_": r"[A-Za-z0-9]{40}",
    "hvs.": r"[\w-]{40}",
    "dapi": r"[a-f0-9]{32}",  # Databricks
    "glsa_": r"[A-Za-z0-9]{32}_",  # Grafana
    "ATATT3": r"[\w=-]{60,}+",  # Atlassian
    "tskey-": r"[a-z]{3,8}-[A-Za-z0-9]{8,20}-[A-Za-z0-9]{20}",  # Tailscale
    "PMAK-": r"[a-f0-9]{24}-[a-f0-9]{34}",  # Postman
    "dp.": r"(?:st|pt|sa|ct)\.(?:[\w-]{1,35}\.)?[A-Za-z0-9]{40}",  # Doppler
    "re_": r"(?=\w{0,32}[A-Z])[A-Za-z0-9]{8}_[A-Za-z0-9]{24}",  # Resend
    "AGE-SECRET-KEY-1": r"[A-Z0-9]{50}",
    "eyJ": r"[\w-]{8,}+\.[\w-]{2,}+(?>(?:\.[\w-]++){1,3})",  # a JWT
}
PREFIXES = tuple(_PREFIXED)

# These two have no prefix, so they are found by their middle, and their start is looked up afterwards.
_MIDDLES = [
    (re.compile(r"[MNO][\w-]{22,27}\Z", re.ASCII), re.compile(r"\.[A-Z][\w-]{5}\.[\w-]{27,}+", re.ASCII)),  # Discord
    (re.compile(r"\d{8,10}\Z", re.ASCII), re.compile(r":AA[\w-]{33,}+", re.ASCII)),  # Telegram
]

# What parts a key's lines: line ends, escaped or not, and the margins of diffs, listings and string literals.
_KEY_MARGIN = r"(?>(?:\\++[nr]|[^A-Za-z0-9/]|\d{1,6}+(?=[|:→\t ])){0,60})"
_KEY_NOTE = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,100}+"
_KEY_LINE = r"[A-Za-z0-9+/=]"
_LAST_LINES = rf"(?:(?:{_KEY_MARGIN}(?!END ){_KEY_LINE}++){{1,2}}?(?={_KEY_MARGIN}END ))?"
_PRIVATE_KEY = (
    rf"-----BEGIN [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----(?>(?:{_KEY_MARGIN}{_KEY_NOTE}){{0,4}}){_KEY_MARGIN}"
    rf"({_KEY_LINE}{{20,}}+(?>(?:{_KEY_MARGIN}{_KEY_LINE}{{20,}}+)*){_LAST_LINES})"
)
# A diff or `tail` can show a key without its start, or a new key straight after the old one's short last line.
_KEY_ENDING = (
    rf"(?:(?<![A-Za-z0-9/\\])|(?<=\\[nr]))([A-Za-z0-9/]{_KEY_LINE}{{39,}}+"
    rf"(?>(?:(?:{_KEY_MARGIN}(?!END ){_KEY_LINE}{{1,19}}+)??{_KEY_MARGIN}{_KEY_LINE}{{20,}}+)*){_LAST_LINES})"
    rf"({_KEY_MARGIN}END [A-Z0-9 ]{{0,20}}PRIVATE KEY)?"
)
# A hunk can show neither end of a key. Its lines have 64 or 70 characters, and a leading + passes for margin.
_FULL_LINE = rf"[A-Za-z0-9/]{_KEY_LINE}{{60,69}}+(?!{_KEY_LINE})"
_LINE_BREAK = rf"(?=[^A-Za-z0-9/\n]{{0,8}}?(?:\n|\\[nr])){_KEY_MARGIN}"
_KEY_MIDDLE = (
    rf"(?P<public>BEGIN (?![A-Z0-9 ]{{0,20}}PRIVATE KEY)[A-Z0-9 ]{{1,40}}-----"
    rf"(?>(?:{_KEY_MARGIN}{_KEY_NOTE}){{0,4}}){_KEY_MARGIN})?"
    rf"(?:(?<![A-Za-z0-9/\\])|(?<=\\[nr]))"
    rf"(?P<lines>{_FULL_LINE}(?>(?:{_LINE_BREAK}{_FULL_LINE})+)(?:{_LINE_BREAK}{_KEY_LINE}{{20,}}+)?)"
)
_MIN_KEY_LINE_CHARS = 61

# No secret of a known shape is shorter than this run, and looking only in such runs spares most of a text.
_AS_RUNS = bytes(ord("x" if re.match(rb"[\w.+/=:-]", bytes([byte])) else " ") for byte in range(256))
_LONG_RUN = re.compile(b"x" * 16 + b"x*")


def find_shaped(text: str) -> Iterator[Span]:
    """Yield the span of each provider's token and private key."""
    runs = _LONG_RUN.finditer(text.encode("ascii", "replace").translate(_AS_RUNS))
    long_words = " ".join([text[run.start() : run.end()] for run in runs])
    for prefix, rest in _PREFIXED.items() if long_words else ():
        if prefix in long_words:
            yield from (found.span() for found in _compile_token(prefix, rest).finditer(text))
    for head, middle in _MIDDLES if long_words else ():
        for found in middle.finditer(text):
            start = head.search(text, max(0, found.start() - 28), found.start())
            if start and is_random(text[start.start() : found.end()]):
                yield start.start(), found.end()
    if "PRIVATE KEY" in text:
        yield from (found.span(1) for found in compile_once(_PRIVATE_KEY).finditer(text))
        yield from (found.span(1) for found in compile_once(_KEY_ENDING).finditer(text) if found[2])
    if any(len(word) >= _MIN_KEY_LINE_CHARS for word in long_words.split()):
        yield from _find_key_middles(text)


def _find_key_middles(text: str) -> Iterator[Span]:
    """Find wrapped base64 that nothing shows to be public, as a certificate's heading does. Hashes have one case."""
    for found in compile_once(_KEY_MIDDLE).finditer(text):
        first_line = found["lines"][:_MIN_KEY_LINE_CHARS]
        if not found["public"] and not first_line.islower() and not first_line.isupper() and is_random(first_line):
            yield found.span("lines")


# Places. Their patterns read the text in lower case. Each starts with a fixed word, so a text without it is skipped.

_CREDENTIAL = r"[\w.~+/=:-]"
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z_-]+\.?|[A-Z_]+")
_PASSWORD = SecretName("password", "password", is_upper=False, is_unsure=False)


def _is_real_value(value: str) -> bool:
    return not is_placeholder(value)


def _is_no_word(value: str) -> bool:
    return _is_real_value(value) and not _PLAIN_WORD.fullmatch(value)


def _is_random_value(value: str) -> bool:
    """Return whether a value looks random and is no code. This is for places where prose and code are common."""
    return _is_real_value(value) and is_random(value) and not is_code(value)


def _is_password_in_prose(value: str) -> bool:
    return is_secret(_PASSWORD, value, ValueContext.PROSE, is_quoted=False)


# The word that starts a place, the rest of it with the value as its group, and the test that the value must pass.
_PLACES: list[tuple[str, str, Callable[[str], bool]]] = [
    ("://", r"""[^\s:/"'\\\[]{0,200}+:(?!\d{1,5}[?#,])([^\s/"'`\\]{1,400})@""", _is_real_value),
    # A password with a slash in it, or a token in the user's place.
    ("://", r"(?:[\w.-]{0,80}+:(?!/|\d{1,5}/|port/)|(?=\w{20,200}+@))([\w+/=-]{8,200}+)@", _is_random_value),
    ("/webhooks/", r"\d{1,20}/([\w-]{20,}+)", _is_random_value),
    ("hooks.slack.com/services/", r"\w{1,20}/\w{1,20}/(\w{20,}+)", _is_real_value),
    ("sig", r"(?:(?<=&sig)|(?<=&x-amz-sig)nature)=([\w%+/=-]{20,}+)", _is_random_value),
    ("key=", r"(?<=[?&]key=)([\w-]{24,}+)", _is_random_value),
    ("authorization", rf"{QUOTE}?\]? ?[:=, ] ?{QUOTE}?(?:basic|bearer|bot|token) ({_CREDENTIAL}{{8,}}+)", _is_no_word),
    ("authorization", rf"{QUOTE}?\]? ?[:=] ?{QUOTE}?(?:[a-z-]{{2,12}} )?({_CREDENTIAL}{{12,}}+)", _is_random_value),
    ("--", rf"(?:token|api-key|secret) {QUOTE}?({_CREDENTIAL}{{6,}}+)", _is_random_value),
    ("bearer ", rf"({_CREDENTIAL}{{16,}}+)", _is_random_value),
    (
        "cookie",
        rf"""{QUOTE}?: ?{QUOTE}?[\w.-]{{1,80}}+=([^\s"'`\\;]++(?>(?:; [\w.-]{{1,80}}+=[^\s"'`\\;]++)*))""",
        _is_random_value,
    ),
    ("curl ", rf"""[^\n]{{0,300}}?(?<= )(?:-u|--user)[ =]{QUOTE}?[^\s:"']{{1,100}}+:([^\s"'`\\]++)""", _is_real_value),
    (
        "mysql",
        rf"""(?:dump|admin)? [^\n|;&\\]{{0,300}}?(?<= )-p(?!\d{{1,5}}\b){QUOTE}?([^\s"'`\\]{{4,}}+)""",
        _is_real_value,
    ),
    (
        "echo ",
        rf"""(?:-n )?{QUOTE}?(?:\w{{1,32}}+:)?([^\s"'`\\|]{{4,200}}+){QUOTE}? ?\|"""
        r"[^\n]{0,100}?(?:--password-stdin|--with-token|sudo -s|chpasswd)",
        _is_password_in_prose,
    ),
]

_OPTIONS = r"(?:[^\n|;&\\]{0,200}? )??"
_IDENTIFIED = rf"\S{{1,100}}+{GAP}identified (?:with \w{{1,40}} )?by "
# The words that start a command or a call, and what leads from there to a password.
_COMMANDS = [
    (" login ", rf"(?:(?<=docker login )|(?<=podman login )|(?<=registry login )|(?<=az login )){_OPTIONS}-p "),
    ("vault login ", r"(?!-)"),
    ("mongo", rf"(?:sh|dump|restore)? {_OPTIONS}-p (?!\d{{1,5}}\b)"),
    ("redis-cli ", rf"{_OPTIONS}-a "),
    ("sshpass -p", r" ?"),
    ("sqlcmd ", rf"{_OPTIONS}-p "),
    ("htpasswd -", r"[a-z]{0,3}b[a-z]{0,3} (?:[\w./~-]{1,100} )?[\w.@-]{1,40} (?=[^\s|>]{1,200}+(?! [\w'\"]))"),
    (" pass:", r"(?:(?<=-passin pass:)|(?<=-passout pass:)|(?<=-pass pass:)|(?<=-password pass:))"),
    ("user ", rf"(?:(?<=create user )|(?<=alter user ))(?:if not exists )?{_IDENTIFIED}"),
    ("grant ", rf"[^\n;]{{1,200}}? to {_IDENTIFIED}"),
    ("auth", rf"(?:=|(?<=basicauth))\({QUOTE}[\w.@-]{{1,80}}{QUOTE}, ?(?={QUOTE})"),
]

_GO_ADDRESS = re.compile(r"@tcp\(")  # in a connection string of Go
_GO_LOGIN = re.compile(r"""(?<![\w.:/-])\w{1,40}+:(?!/)([^\s:"'`\\]{6,100})\Z""")


def find_placed(text: FoldedText) -> Iterator[Span]:
    """Yield the span of each secret that its place in a URL, a header or a command gives away."""
    for word, rest, passes in _PLACES:
        if word in text.folded:
            spans = (found.span(1) for found in compile_once(re.escape(word) + rest).finditer(text.folded))
            yield from ((start, end) for start, end in spans if passes(text.raw[start:end]))
    for word, rest in _COMMANDS:
        if word in text.folded:
            yield from _find_arguments(text, compile_once(re.escape(word) + rest))
    for address in _GO_ADDRESS.finditer(text.folded):
        found = _GO_LOGIN.search(text.raw, max(0, address.start() - 150), address.start())
        if found and _is_real_value(found[1]):
            yield found.span(1)


def _find_arguments(text: FoldedText, command: re.Pattern[str]) -> Iterator[Span]:
    """Yield the span of the password that follows each match of the command."""
    done = 0
    for found in command.finditer(text.folded):
        value = read_value(text, found.end(), IN_SHELL) if found.end() >= done else None
        if value and value.head[0] != "-" and is_secret(_PASSWORD, value.head, ValueContext.STRING, is_quoted=True):
            start, done = locate_value(text, value)
            yield start, done
