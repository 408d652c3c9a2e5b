"""Hides home folders and user names."""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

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
# These name nobody, and hiding them outside paths would mangle `npm run dev`.
COMMON_NAMES = frozenset({"admin", "app", "dev", "developer", "node", "root", "runner", "test", "ubuntu", "user"})


def anonymizer(workspace: str | None) -> Callable[[str], str]:
    """Any home folder becomes `~`. The names of this user and of the workspace's owner become `user` everywhere."""
    home = Path.home()
    names = {home.name, *OWNER.findall(unquote(workspace or ""))} - {""}
    spellings = {form for name in names for form in (name, name.replace(" ", "%20"), re.sub(r"[\W_]", "-", name))}
    distinct = {name for name in spellings if len(name) > 2 and name.lower() not in COMMON_NAMES}

    def any_of(words: set[str]) -> str:
        return "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"

    steps: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
        (rf"{_START}{re.escape(str(home))}(?![\w-])" if home.name else "(?!)", "~"),
        # Before HOME, which would stop at a space in the name. Also catches remote URIs and Cursor's project slugs.
        (rf"((?:Users|home)(?:{_SLASH}|-))(?:{any_of(spellings)})(?![^\W_])", r"\1user"),
        (HOME.pattern, "~"),
        (rf"([-dl][-rwxsStT]{{9}}[@+.]? {{1,9}}\d{{1,9}} )({any_of(names)}) (?: {{0,9}}\2(?= ))?", _listed_owner),
        (rf"(?<![\w.-])(?:{any_of(names)})(?=@[\w.-]{{1,64}}[: ])", "user"),  # a shell's prompt
        (rf"(?i)(?<![^\W_])(?:{any_of(distinct)})(?![^\W_])", "user"),
    ]
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in steps]
    clues = {"users", "home", "root", *(name.lower() for name in spellings)}

    def anonymize(text: str) -> str:
        lowered = text.lower()
        if any(clue in lowered for clue in clues):
            for pattern, replacement in compiled:
                text = pattern.sub(replacement, text)
        return text

    return anonymize


def _listed_owner(line: re.Match[str]) -> str:
    """In the output of `ls -l`."""
    return line[1] + line[0][len(line[1]) :].replace(line[2], "user")
