"""Hides home folders and user names."""

import re
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from bridge.history.export.user_names import ANY_USER_PATTERNS, patterns_for

_SLASH = r"(?:\\{1,4}|/|%2[Ff]|%5[Cc])"
_NAME = r"(?:[\w.@+$-]|%20){1,64}"
_DRIVE = r"(?:/?[A-Za-z](?::|%3[Aa])|/mnt/[a-z]|/[a-z](?=/))"
# Not after a word, where it is some project's src/home/index.ts, unless that word is an escaped line break or a flag.
_START = r"(?:(?<![\w.~-])|(?<=\\[nrt])|(?<= -[A-Za-z]))"
HOME = re.compile(
    rf"{_START}(?:{_DRIVE}{_SLASH}[Uu]sers{_SLASH}(?:{_NAME}(?: {_NAME}){{1,2}}(?=\\)|{_NAME})"
    rf"|(?:/var)?{_SLASH}(?:Users|home){_SLASH}{_NAME}|/root(?=/))"
)
OWNER = re.compile(r"[/\\](?:Users|home)[/\\]([^/\\]+)")


def anonymizer(workspace: str | None) -> Callable[[str], str]:
    """Return a function that turns any home folder into `~`, and a user's name into `user`.

    The names of this user and of the workspace's owner are known, and so are found in more places than others.
    """
    home = Path.home()
    names = {home.name, *OWNER.findall(unquote(workspace or ""))} - {""}
    forms = {form for name in names for form in (name, name.replace(" ", "%20"), re.sub(r"[\W_]", "-", name))}
    spellings = sorted(forms, key=lambda form: (-len(form), form))
    any_spelling = "|".join(map(re.escape, spellings)) or "(?!)"
    folders = [
        (re.compile(rf"{_START}{re.escape(str(home))}(?![\w-])" if home.name else "(?!)"), "~"),
        # Before HOME, which would stop at a space in the name. Also catches remote URIs and Cursor's project slugs.
        (re.compile(rf"((?:Users|home)(?:{_SLASH}|-))(?:{any_spelling})(?![^\W_])"), r"\1user"),
        (HOME, "~"),
    ]
    folder_clues = {"users", "home", "root", home.name.lower()}
    rules = [*ANY_USER_PATTERNS, *(rule for name in spellings for rule in patterns_for(name))]
    places = [(rule.clue, re.compile(rule.pattern)) for rule in rules]

    def anonymize(text: str) -> str:
        lowered = text.lower()
        if any(clue in lowered for clue in folder_clues):
            for pattern, replacement in folders:
                text = pattern.sub(replacement, text)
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
