"""Finds the secrets that are known by their place in a URL, a header or a command.

The patterns read the text in lower case. Each starts with a fixed word, so that a text without it is passed over.
"""

import re
from collections.abc import Callable, Iterator

from bridge.redact.names import Name
from bridge.redact.syntax import GAP, IN_SHELL, QUOTE, Span, Text, compile_once, locate_value, read_value
from bridge.redact.values import Setting, is_code, is_random, is_secret, is_stand_in

_CREDENTIAL = r"[\w.~+/=:-]"
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z_-]+\.?|[A-Z_]+")
_PASSWORD = Name("password", "password", is_upper=False, is_unsure=False)


def _is_given(value: str) -> bool:
    return not is_stand_in(value)


def _is_no_word(value: str) -> bool:
    return _is_given(value) and not _PLAIN_WORD.fullmatch(value)


def _is_noise(value: str) -> bool:
    """For places where prose and code are as common as secrets."""
    return _is_given(value) and is_random(value) and not is_code(value)


def _is_password(value: str) -> bool:
    return is_secret(_PASSWORD, value, Setting.PROSE, is_quoted=False)


# The word that starts a place, the rest of it with the value as its group, and the test that the value must pass.
_PLACES: list[tuple[str, str, Callable[[str], bool]]] = [
    ("://", r"""[^\s:/"'\\\[]{0,200}+:(?!\d{1,5}[?#,])([^\s/"'`\\]{1,400})@""", _is_given),
    # A password with a slash in it, or a token in the user's place.
    ("://", r"(?:[\w.-]{0,80}+:(?!/|\d{1,5}/|port/)|(?=\w{20,200}+@))([\w+/=-]{8,200}+)@", _is_noise),
    ("/webhooks/", r"\d{1,20}/([\w-]{20,}+)", _is_noise),
    ("hooks.slack.com/services/", r"\w{1,20}/\w{1,20}/(\w{20,}+)", _is_given),
    ("sig", r"(?:(?<=&sig)|(?<=&x-amz-sig)nature)=([\w%+/=-]{20,}+)", _is_noise),
    ("key=", r"(?<=[?&]key=)([\w-]{24,}+)", _is_noise),
    ("authorization", rf"{QUOTE}?\]? ?[:=, ] ?{QUOTE}?(?:basic|bearer|bot|token) ({_CREDENTIAL}{{8,}}+)", _is_no_word),
    ("authorization", rf"{QUOTE}?\]? ?[:=] ?{QUOTE}?(?:[a-z-]{{2,12}} )?({_CREDENTIAL}{{12,}}+)", _is_noise),
    ("--", rf"(?:token|api-key|secret) {QUOTE}?({_CREDENTIAL}{{6,}}+)", _is_noise),
    ("bearer ", rf"({_CREDENTIAL}{{16,}}+)", _is_noise),
    (
        "cookie",
        rf"""{QUOTE}?: ?{QUOTE}?[\w.-]{{1,80}}+=([^\s"'`\\;]++(?>(?:; [\w.-]{{1,80}}+=[^\s"'`\\;]++)*))""",
        _is_noise,
    ),
    ("curl ", rf"""[^\n]{{0,300}}?(?<= )(?:-u|--user)[ =]{QUOTE}?[^\s:"']{{1,100}}+:([^\s"'`\\]++)""", _is_given),
    (
        "mysql",
        rf"""(?:dump|admin)? [^\n|;&\\]{{0,300}}?(?<= )-p(?!\d{{1,5}}\b){QUOTE}?([^\s"'`\\]{{4,}}+)""",
        _is_given,
    ),
    (
        "echo ",
        rf"""(?:-n )?{QUOTE}?(?:\w{{1,32}}+:)?([^\s"'`\\|]{{4,200}}+){QUOTE}? ?\|"""
        r"[^\n]{0,100}?(?:--password-stdin|--with-token|sudo -s|chpasswd)",
        _is_password,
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


def find_placed(text: Text) -> Iterator[Span]:
    for word, rest, passes in _PLACES:
        if word in text.folded:
            spans = (found.span(1) for found in compile_once(re.escape(word) + rest).finditer(text.folded))
            yield from ((start, end) for start, end in spans if passes(text.raw[start:end]))
    for word, rest in _COMMANDS:
        if word in text.folded:
            yield from _find_arguments(text, compile_once(re.escape(word) + rest))
    for address in _GO_ADDRESS.finditer(text.folded):
        found = _GO_LOGIN.search(text.raw, max(0, address.start() - 150), address.start())
        if found and _is_given(found[1]):
            yield found.span(1)


def _find_arguments(text: Text, command: re.Pattern[str]) -> Iterator[Span]:
    done = 0
    for found in command.finditer(text.folded):
        value = read_value(text, found.end(), IN_SHELL) if found.end() >= done else None
        if value and value.head[0] != "-" and is_secret(_PASSWORD, value.head, Setting.STRING, is_quoted=True):
            start, done = locate_value(text, value)
            yield start, done
