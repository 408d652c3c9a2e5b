"""Finds the secrets that are known by their place in a URL, a header or a command.

The patterns read the text in lower case. Each starts with a fixed word, so that a text without it is passed over.
"""

import re
from collections.abc import Callable, Iterator

from bridge.base.redact.names import SecretName
from bridge.base.redact.syntax import GAP, IN_SHELL, QUOTE, FoldedText, Span, compile_once, locate_value, read_value
from bridge.base.redact.values import ValueContext, is_code, is_placeholder, is_random, is_secret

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
