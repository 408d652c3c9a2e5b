"""Where a user's name stands in text, and how far a given name can be told from an ordinary word."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# These name nobody, so they are hidden only where any name would be.
_SHARED_ACCOUNTS = (
    "admin administrator agent app build builder codespace coder debian default demo deploy dev developer docker git "
    "guest home jenkins local node postgres root runner server service student test ubuntu user vagrant vscode work"
)
# People are called these, and so are things in code and prose.
_ALSO_WORDS = (
    "ace amber angel april art ash august bill brand buck bud cam case chase chip clay cliff code core "
    "crystal dale dash data dawn dean del dom don dot drew duke earl faith field ford fox frank gene grace "
    "grant gray green guy hall hash hope hunter iris ivy jack jade jan job joy june king lane len lily "
    "link lin long love main major mar mark mat max may miles min nick norm page pat penny phoenix pip "
    "price rand ray red reed rich river rob robin rod rose ruby rust sage scout shell sky stone sum summer sun "
    "swift tab tag val van wade ward web west white will win wolf wood young"
)

_SHORT = 6  # letters; a name up to this long may well be some identifier too
# No word begins as jdoe or mkowalski do.
_STARTS_LIKE_A_WORD = re.compile(r"[aeiouy]|.[aeiouy]|[bcfgp][lr]|[dtw]r|[cgptw]h|kn|s[chklmnpqtw]")

# Not within a word, unless that word is an escaped line break.
_START = r"(?:(?<![\w.\\])|(?<=\\[nrt]))"
_LINE_START = r"(?:(?<![^\n])|(?<=\\n)|(?<=\) ))"  # also after the (venv) of a prompt
_ACCOUNT = r"(?!root\b)[A-Za-z_][\w.-]{0,31}+"
_HOST = r"[\w.-]{1,64}+"
_FILE_MODE = r"[-bcdlps][-r][-w][-xsS][-r][-w][-xsS][-r][-w][-xtT][@+.]?"


class NamePattern(NamedTuple):
    """Each group of `pattern` holds a name. It is tried only on text that holds `clue`, in lower case."""

    clue: str
    pattern: str


# Whoever stands in one of these places is a user.
ANY_USER_PATTERNS = (
    NamePattern("@", rf"{_START}({_ACCOUNT})@{_HOST}(?::[~/]|:[\w.-]{{1,64}}[$#] | MINGW| ~|\)-\[)"),
    NamePattern("@", rf"\[({_ACCOUNT})@{_HOST}[ :][^\]\n]{{1,200}}\][$#%]"),
    NamePattern("@", rf"{_LINE_START}({_ACCOUNT})@{_HOST}(?: \S{{1,200}} ?)?[$%>](?= |$)"),
    NamePattern("$", rf"{_LINE_START}{_HOST}:\S{{1,200}}+ ({_ACCOUNT})\$ "),
    NamePattern("ssh", rf"\bssh(?: -\w{{1,4}}(?: [^\s@-][^\s@]{{0,200}}+)?){{0,8}} (?!git@)({_ACCOUNT})@"),
    NamePattern("r", rf"{_FILE_MODE} {{1,9}}\d{{1,9}} ({_ACCOUNT})(?: {{1,32}}(\1))?(?= )"),
    NamePattern(
        "uid=", rf"\buid=\d{{1,10}}\(({_ACCOUNT})\)(?: gid=\d{{1,10}}\((\1)\)(?: groups=\d{{1,10}}\((\1)\))?)?"
    ),
    NamePattern("s-", r"\b([A-Za-z]{2,32})s-(?:MacBook|MBP|iMac|Mac-|Air\b)"),
)

PERSON_KEYS = r"user(?:[ _.]?name)?|login|owner|author|committer|assignee|reviewer|maintainer"
_BEFORE_ACCOUNT = (
    rf"{_START}(?:USER|LOGNAME|USERNAME|SUDO_USER)=[\"']?|\bwhoami(?:\r?\n|\\n)|\bpytest-of-"
    r"|(?<!\w)/(?:run/media|media|var/mail)/"
)
_BEFORE_PERSON = (
    rf"{_START}(?:{PERSON_KEYS})[\\\"']{{0,2}} ?[:=] {{0,9}}[\\\"']{{0,2}}"
    r"|\b(?:written|created|authored|owned|made|reported|reviewed|committed|signed-off)[ -]by:? "
    r"|(?<!\w)(?:logged in as|my (?:user ?)?name is|for user|sudo -u|su -|chown(?: -R)?|--user(?:name)?)[ =]['\"]?"
    r"|\b(?:github\.com|gitlab\.com|bitbucket\.org)[/:]|\b(?:TODO|FIXME)\("
)


def patterns_for(name: str) -> Iterator[NamePattern]:
    """Yield patterns for the places where this name, known to be a user's, is a name and not an ordinary word."""
    clue, spelled = name.lower(), re.escape(name)
    yield NamePattern(clue, rf"(?:{_BEFORE_ACCOUNT}|(?<![\w/])~(?={spelled}/))({spelled})(?![\w-])")
    yield NamePattern(clue, rf"{_FILE_MODE} {{1,9}}\d{{1,9}} \S{{1,32}}+ {{1,32}}({spelled})(?= )")
    yield NamePattern(clue, rf"\A({spelled})\r?\n\Z")  # all that `whoami` printed
    if clue in _SHARED_ACCOUNTS.split() or len(name) < 2:
        return
    with_surname = rf"(?i:{spelled})(?: [A-Z][a-z]{{1,30}}(?= <))?"  # as git writes an author
    yield NamePattern(clue, rf"(?i:{_BEFORE_PERSON})({with_surname})(?::({spelled}))?(?![\w(-]|\.\w)")
    yield NamePattern(
        clue, rf"(?i){_START}({spelled}(?:[.+][\w.-]{{1,64}}+)?)@(?!\d+\.\d+(?!\.\d+\.)|latest|next)[\w-]"
    )
    yield NamePattern(clue, rf"(?i)@({spelled})s?-[\w.-]{{1,64}}+[: ]")  # a machine that is called after its owner
    yield NamePattern(clue, rf"(?i:\b(?:hi|hello|thanks|dear|i'm|i am|ask|cc),? )({re.escape(name.title())})\b")
    if clue in _ALSO_WORDS.split() or len(name) < 3:
        return
    if name.isalpha() and len(name) <= _SHORT and _STARTS_LIKE_A_WORD.match(clue):
        yield NamePattern(clue, rf"(?i){_START}(?<!\w-)({spelled})(?![\w(\[]|[.-]\w| ?=)")  # a word by itself, not code
    else:
        yield NamePattern(clue, rf"(?i)(?:(?<![^\W_])|(?<=\\[nrt]))({spelled})(?![^\W_])")
