"""Redacts every text in a record, and hides home folders and user names."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_origin
from urllib.parse import unquote

import msgspec

from bridge.base.redact import MARK, redact
from bridge.cursor.context.types import Content, PartRef
from bridge.history.export.options import ExportOptions
from bridge.history.export.text import without_escapes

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


_SLASH = r"(?:\\{1,4}|/|%2[Ff]|%5[Cc])"
_NAME = r"(?:[\w.@+$-]|%20){1,64}"
_DRIVE = r"(?:/?[A-Za-z](?::|%3[Aa])|/mnt/[a-z]|/[a-z](?=/))"
# Not after a word, where it is some project's src/home/index.ts, unless that word is an escaped line break or a flag.
_PATH_START = r"(?:(?<![\w.~-])|(?<=\\[nrt])|(?<= -[A-Za-z]))"
_CAPITALISED = r"(?![a-z])[^\W\d_](?>(?:[\w.-]|['’](?=\w)){0,63})"
# A space usually ends a path, so a name goes on past one only in these forms.
_FULL_NAME = "|".join(
    (
        rf"{_CAPITALISED}(?: [a-z]{{2,3}}){{0,2}}(?: {_CAPITALISED}){{1,3}}(?=[/\\\"'`,;)\]\r\n]|\Z)",  # Jane van Doe/
        rf"{_NAME}(?:\\{{1,2}} {_NAME}){{1,3}}",  # jane\ doe, as a shell has it
        rf"(?:(?<=\A/Users/)|(?<=[\"'`]/Users/)){_NAME} {_NAME}(?=/)",  # jane doe/, in a path that stands by itself
    )
)
_OWNER_NAME = rf"(?:{_FULL_NAME}|{_NAME}(?:['’](?=\w){_NAME})?)"
HOME = re.compile(
    rf"{_PATH_START}(?:{_DRIVE}{_SLASH}[Uu]sers{_SLASH}(?:{_NAME}(?: {_NAME}){{1,2}}(?=\\)|{_OWNER_NAME})"
    rf"|(?:/var)?{_SLASH}(?:Users|home){_SLASH}{_OWNER_NAME}|/root(?=/))"
)
# A project's folder under ~/.cursor/projects is named by its path, with dashes: Users-alice-shop, or c-Users-Jane-Doe.
_SLUG_NAME = r"(?:[A-Z][a-z]{1,30}-[A-Z][a-z]{1,30}(?![^\W_])|[^\W_][\w.]{0,63}+)"
SLUG = re.compile(
    rf"(projects{_SLASH}-?(?:mnt-)?(?:[A-Za-z]--?)?(?:Users|(?:var-)?home)-|(?<!\w)Users-(?=[\w.]{{1,64}}+-)){_SLUG_NAME}"
)
OWNER = re.compile(r"[/\\](?:Users|home)[/\\]([^/\\]+)")

# In these a name may be of one word or of several: `cp /Users/bob src/a` has the shape of `/Users/jane doe/a`.
_UNSURE_PATH = re.compile(rf"/(?:Users|home)/(?!user\b)({_NAME}(?: {_NAME}){{1,2}})(?=/)")
_UNSURE_SLUG = re.compile(rf"(?:Users|projects{_SLASH}-?(?:var-)?home)-(?!user\b)([^\W_]+(?:-[^\W_]+){{1,3}})")
_WORDS_AFTER_HOME = re.compile(rf"((?:Users|home)(?:{_SLASH}|-))([^\W_]+(?:[ ._-][^\W_]+){{1,3}})")
_WORD = re.compile(r"[^\W_]+")
# With no other clue, this is taken for a name, unless it follows a command that takes several paths.
# An account under /home has no spaces.
_LIKELY_NAME = re.compile(r"/Users/([^\W\d_]+(?: (?:v[ao]n|d[aeiu]|de[lnr]|l[ae]))? [^\W\d_]+(?:-[^\W\d_]+)?)/")
_PATHS_COMMAND = re.compile(r"\b(?:cp|mv|ln|rm|ls|du|diff|rsync|scp|tar|grep|rg|mkdir|chmod|chown) ")
_COMMAND_END = re.compile(r"[\n;|&]|\\n")
_MAX_COMMAND_LENGTH = 200

FullName = tuple[str, ...]  # its words, in lower case
TextSource = Callable[[], Iterable[str]]


def find_full_names(texts: Iterable[str]) -> set[FullName]:
    """Return the names of several words that some path shows or suggests, or on which a path and a slug agree."""
    names: set[FullName] = set()
    in_paths: set[FullName] = set()
    in_slugs: set[FullName] = set()
    for text in texts:
        for home in HOME.findall(text):
            owner = re.split(r"/|\\++(?! )", unquote(home))[-1]
            names.add(_to_words(owner))
        names.update(_guess_full_names(text))
        in_paths.update(map(_to_words, _UNSURE_PATH.findall(text)))
        for words in map(_to_words, _UNSURE_SLUG.findall(text)):
            in_slugs.update(words[:count] for count in range(2, len(words) + 1))
    return {name for name in names | (in_paths & in_slugs) if len(name) > 1}


def _guess_full_names(text: str) -> Iterator[FullName]:
    """Yield the likely names in paths such as `/Users/jane doe/a`, where the space is not between two arguments."""
    for found in _LIKELY_NAME.finditer(text):
        before = text[max(0, found.start() - _MAX_COMMAND_LENGTH) : found.start()]
        if not _PATHS_COMMAND.search(_COMMAND_END.split(before)[-1]):
            yield _to_words(found[1])


def _to_words(name: str) -> FullName:
    return tuple(_WORD.findall(name.lower()))


def _hide_full_names(text: str, names: set[FullName]) -> str:
    """Put `user` in place of each of those names that follows `Users` or `home` in a path or a slug."""

    def hide(found: re.Match[str]) -> str:
        before, words = found.groups()
        for end in reversed([word.end() for word in _WORD.finditer(words)]):
            if _to_words(words[:end]) in names:
                return f"{before}user{words[end:]}"
        return found[0]

    return _WORDS_AFTER_HOME.sub(hide, text)


def anonymizer(workspace: str | None, read_chat: TextSource = tuple) -> Callable[[str], str]:
    """Return a function that turns any home folder into `~`, and a user's name into `user`.

    The names of this user and of the workspace's owner are known, and so are found in more places than others.
    Where a path leaves open where another name ends, the rest of the chat is read, once, for a path that shows it.
    """
    home = Path.home()
    names = {home.name, *OWNER.findall(unquote(workspace or ""))} - {""}
    forms = {form for name in names for form in (name, name.replace(" ", "%20"), re.sub(r"[\W_]", "-", name))}
    spellings = sorted(forms, key=lambda form: (-len(form), form))
    any_spelling = "|".join(map(re.escape, spellings)) or "(?!)"
    own_home = re.compile(rf"{_PATH_START}{re.escape(str(home))}(?![\w-])" if home.name else "(?!)")
    # This also catches remote URIs and Cursor's project slugs.
    known_owner = re.compile(rf"((?:Users|home)(?:{_SLASH}|-))(?:{any_spelling})(?![^\W_])")
    full_names = cache(lambda: find_full_names(read_chat()))
    folder_clues = {"users", "home", "root", home.name.lower()}
    rules = [*ANY_USER_PATTERNS, *(rule for name in spellings for rule in patterns_for(name))]
    places = [(rule.clue, re.compile(rule.pattern)) for rule in rules]

    def anonymize(text: str) -> str:
        lowered = text.lower()
        if any(clue in lowered for clue in folder_clues):
            # Whole names go before HOME and SLUG, which would stop after a name's first word.
            text = known_owner.sub(r"\1user", own_home.sub("~", text))
            if _UNSURE_PATH.search(text) or _UNSURE_SLUG.search(text):
                text = _hide_full_names(text, full_names().union(_guess_full_names(text)))
            text = SLUG.sub(r"\1user", HOME.sub("~", text))
        for clue, pattern in places:
            if clue in lowered:
                text = pattern.sub(_without_names, text)
        return text

    return anonymize


def _without_names(found: re.Match[str]) -> str:
    """Return the match with `user` in place of each of its groups."""
    spans = [found.span(group) for group, name in enumerate(found.groups(), 1) if name]
    edges = [found.start(), *chain.from_iterable(spans), found.end()]
    return "user".join(found.string[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


T = TypeVar("T")

SHORT = 256  # paths, names and keys, which come again and again
_PERSON_HINT = re.compile(PERSON_KEYS, re.IGNORECASE)
_SECRET_HINT = re.compile(r"secret|token|pass|pw|key|credential|auth|salt|cookie", re.IGNORECASE)


class Scrubber:
    """Redacts and anonymises every text in a value. It walks all fields, so that a new one cannot be forgotten."""

    def __init__(self, options: ExportOptions, workspace: str | None = None, read_chat: TextSource = tuple) -> None:
        self._redacts = options.redact
        self._anonymize = anonymizer(workspace, read_chat) if options.anonymize_paths else None
        self._short_text = lru_cache(maxsize=4096)(self._text)

    def __call__(self, value: T) -> T:
        """Return the value scrubbed. Records are changed in place."""
        return self._walk(value) if self._redacts or self._anonymize else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._short_text(value) if len(value) <= SHORT else self._text(value)
        if isinstance(value, list | tuple):
            return [self._walk(item) for item in value]
        if isinstance(value, dict):
            return {self._walk(name): self._named(name, item) for name, item in value.items()}
        if isinstance(value, Content):
            return self._content(value)
        if isinstance(value, msgspec.Struct):
            for name in _scrubbed_fields(type(value)):
                if item := getattr(value, name):
                    setattr(value, name, self._walk(item))
        return value

    def _content(self, content: Content) -> Content:
        """Scrub a message's words, dropping the rich text if they held a secret.

        Rich text cuts the same words into nodes, where a secret of several lines would go unseen.
        """
        text = self._walk(content.text)
        has_lost_secret = text.count(MARK) > (content.text or "").count(MARK) if text else False
        return Content(text, None if has_lost_secret else self._walk(content.rich_text))

    def _named(self, name: str, value: Any) -> Any:
        """Scrub a value in the light of its key.

        In {"password": "…"}, only the name gives the secret away. So it is with the user in {"owner": "…"}.
        """
        value = self._walk(value)
        if self._anonymize and isinstance(value, str) and len(value) <= SHORT and _PERSON_HINT.fullmatch(name):
            value = self._anonymize(f"user: {value}").removeprefix("user: ")
        if self._redacts and isinstance(value, str) and MARK not in value and _SECRET_HINT.search(name):
            pair = msgspec.json.encode({name: value}).decode()
            return value if redact(pair) == pair else MARK
        return value

    def _text(self, text: str) -> str:
        if "\x1b" in text or "\x9b" in text:
            # Colour codes can split a secret or run into its start. They stay only if nothing hides among them.
            plain = without_escapes(text)
            if (cleaned := self._clean(plain)) != plain:
                text = cleaned
        return self._clean(text)

    def _clean(self, text: str) -> str:
        if self._redacts:
            text = redact(text)
        return self._anonymize(text) if self._anonymize else text


@cache
def _scrubbed_fields(kind: type[msgspec.Struct]) -> tuple[str, ...]:
    """Return the names of a record's fields that can hold free text.

    Not the fixed words of the format, which a user's name might match, nor the parts, which hold only those.
    """
    fields = msgspec.structs.fields(kind)
    return tuple(each.name for each in fields if get_origin(each.type) is not Literal and each.type != list[PartRef])
