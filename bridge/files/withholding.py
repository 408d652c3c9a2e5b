"""Applies the rule in `privacy.py` to tool calls and requests, for threads and history commands alike.

A call loses its input and output if it touches a private or excluded file, and its subject too if that names an
excluded file or spells out what goes into a private one. What the agent says in its own words is left alone.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bridge.cursor.decoding import first_string, record
from bridge.cursor.tools import CWD_PARAMETERS
from bridge.files.privacy import FileRule, has_private_name
from bridge.model import Ask, FileEdit, ToolUse
from bridge.workspace import Workspace

WITHHELD = "(withheld)"
MAX_DEPTH = 8  # of a call's parameters
MAX_FOLDER_CHANGES = 8  # that are followed in one command

_AGENTS_OWN_WORDS = ("todo", "plan", "task", "question")  # the kinds of call that hold nothing else
_PATH_KEY = re.compile(r"path|file|dir|folder|glob|include|ur[il]|cwd|source|dest|target", re.IGNORECASE)
_JSON_PAIR = re.compile(r'"(\w{1,60})": ?"([^"\n]{1,1024})"')
_NAMED_VALUE = re.compile(r"^(\w{1,60}): (.{1,1024})$", re.MULTILINE)
_TOOL_NAME = re.compile(r"[\w-]+")  # an ACP call can have its title for a name

_QUOTED = r""""[^"\n]{1,1024}"|'[^'\n]{1,1024}'"""
_BARE = r"""(?:\\ |[^\s"'`;|&<>(){}\[\],=]){1,1024}"""
_ARGUMENT = rf"({_QUOTED}|{_BARE})"
_FOLDER_CHANGE = re.compile(rf"(?:\b(?:cd|pushd)|\s-C) +{_ARGUMENT}")
_WRITE_TARGET = re.compile(rf"(?:>\|? *|\b(?:tee|Set-Content|Add-Content|Out-File) +(?:-\w+ +){{0,3}}){_ARGUMENT}")
_GIVES_TEXT = re.compile(r"<<|\b(?:echo|printf|Set-Content|Add-Content|Out-File)\b")
_SHELL_WORD = rf"""(?>(?:{_QUOTED}|'{{2}}|"{{2}}|[^\s"';|&<>])+)"""
_IN_PLACE_EDIT = re.compile(
    rf"\b(?:sed|perl)(?: +-[\w-]+){{0,3}}? +-(?:[a-zA-Z]{{0,3}}i|-in-place)\S*((?: +{_SHELL_WORD})+)"
)
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:Add|Update) File: |\+\+\+ (?:b/)?)(.+)", re.MULTILINE)

# The ways in which an output says which file its lines come from.
_SOURCES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^ {0,8}(?:[\w^~/-]{1,60}:(?=[^\s:]{1,1024}:))?((?:[A-Za-z]:)?[^:\n]{1,1024}):",  # grep, git grep
        r"^ {0,8}((?:[A-Za-z]:)?[^:\n]{1,1024}):",
        r"^(.{1,1024})\n *\d+[:|-]",  # ripgrep's heading
        r'^(?:---|\+\+\+) "?(?:[a-z]/)?([^\t"\n]{1,1024})',  # a diff
        r"^==> (.{1,1024}) <==",  # head, tail
        r"^```\d+:\d+:(.{1,1024})",  # Cursor's citation
        r'(?i)(?:path|file|name|uri)"?[:=] ?"([^"\n]{1,1024})"',  # JSON, XML
        r'"([^"\n]{1,1024})": ?[\[{]',
    )
]
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def withhold_calls(rule: FileRule, calls: Sequence[ToolUse]) -> tuple[ToolUse, ...]:
    """Return the calls as Discord may see them. One that changes several files is several uses with one output."""
    touching = {call.call_id for call in calls if _touches_withheld_file(rule, call)}
    return tuple(_withhold_call(rule, call, call.call_id in touching) for call in calls)


def withhold_subject(rule: FileRule, call: ToolUse) -> ToolUse:
    """Return the call without the names of excluded files, and without a command that fills a private file."""
    if not _has_withheld_subject(rule, call):
        return call
    files = tuple(WITHHELD if rule.is_excluded(file) else file for file in call.files)
    name = call.name if _TOOL_NAME.fullmatch(call.name) else "Tool"
    return replace(call, name=name, subject=", ".join(dict.fromkeys(files)) or WITHHELD, files=files)


def is_withheld_file(rule: FileRule, path: str) -> bool:
    """Return whether the file's contents stay on this machine, for either reason."""
    return _has_withheld_file(rule, [path])


def is_withheld_output(rule: FileRule, text: str, folders: Sequence[str] = ("",)) -> bool:
    """Return whether a tool's output names an excluded file, or has lines that it says are from a private one."""
    if text.lstrip().startswith(("{", "[")):
        text = re.sub(r'\\(["\\/nt])', lambda escape: "\n" if escape[1] in "nt" else escape[1], text)
    text = _TERMINAL_COLOUR.sub("", text).replace("\r\n", "\n")
    sources = {found[1].strip() for pattern in _SOURCES for found in pattern.finditer(text)}
    if _names_private_file(rule, sources, folders):
        return True
    return rule.has_exclusions and _names_excluded_file(rule, sources | _list_words(text), folders)


def names_withheld_file(rule: FileRule, command: str, folders: Sequence[str] = ("",)) -> bool:
    """Return whether any word of a shell command is a private or excluded file, or matches one."""
    words = _list_words(command)
    if _names_private_file(rule, words, folders) or _names_excluded_file(rule, words, folders):
        return True
    return _has_withheld_file(rule, [path for word in _place(words, folders) for path in rule.expand_glob(word)])


def _withhold_call(rule: FileRule, call: ToolUse, touches_file: bool) -> ToolUse:
    if call.kind in _AGENTS_OWN_WORDS:
        return call
    shown = withhold_subject(rule, call)
    if call.ask and call.ask.kind == "approval":
        asks = [_withhold_request(rule, call, ask, shown, touches_file) for ask in _list_asks(call)]
        shown = replace(shown, ask=asks[-1], earlier_asks=tuple(asks[:-1]))
    if shown.subject != call.subject or (touches_file and call.kind != "shell"):
        shown = replace(shown, params={})
    output = "\n".join(filter(None, (call.result, call.error)))
    is_one_file = call.kind in ("read", "edit", "delete") and bool(call.files)  # whose text may mention any other
    if touches_file or (output and not is_one_file and is_withheld_output(rule, output, _list_folders(call))):
        shown = replace(shown, result=call.result and WITHHELD, error=call.error and WITHHELD)
    return shown


def _withhold_request(rule: FileRule, call: ToolUse, ask: Ask, shown: ToolUse, touches_file: bool) -> Ask:
    """Return the request without what is private. A command that only names a private file stays whole."""
    edits = tuple(_withhold_edit(rule, edit) for edit in ask.edits)
    may_hold_contents = touches_file and call.kind not in ("shell", "read", "delete", "search")
    has_withheld_edit = any(is_withheld_file(rule, edit.path) for edit in ask.edits)
    said = [ask.title, *ask.details, "" if ask.edits or call.files else ask.text]  # a file's text may name any other
    words = _list_words("\n".join(said))
    names_excluded = _names_excluded_file(rule, words, _list_folders(call))
    if not (may_hold_contents or has_withheld_edit or names_excluded or shown.subject != call.subject):
        return ask
    text = "" if edits else ", ".join(name for name in shown.files if name != WITHHELD)
    options = tuple(replace(option, name="") for option in ask.options)  # which can quote the command
    return replace(ask, text=text, title="", details=(), edits=edits, options=options, answer="", is_withheld=True)


def _list_asks(call: ToolUse) -> list[Ask]:
    return [*call.earlier_asks, call.ask] if call.ask else []


def _withhold_edit(rule: FileRule, edit: FileEdit) -> FileEdit:
    if rule.is_excluded(edit.path):
        return replace(edit, path=WITHHELD, diff="")
    return replace(edit, diff="") if rule.find_private([edit.path]) else edit


def _touches_withheld_file(rule: FileRule, call: ToolUse) -> bool:
    if call.kind in _AGENTS_OWN_WORDS:
        return False
    edited = [edit.path for ask in _list_asks(call) for edit in ask.edits]
    if _has_withheld_file(rule, [*_list_paths(call), *edited]):
        return True
    if call.kind in ("read", "edit", "delete", "other") and not call.files:  # an ACP call may have only its title
        title = f"{call.name}\n{call.subject}"
        is_unknown_file = call.name == "Read" and not re.search(r"[./\\]", title)
        if is_unknown_file or names_withheld_file(rule, title):
            return True
    return names_withheld_file(rule, _find_command(call), _list_folders(call))


def _has_withheld_subject(rule: FileRule, call: ToolUse) -> bool:
    if call.kind in _AGENTS_OWN_WORDS:
        return False
    command, folders = _find_command(call), _list_folders(call)
    if rule.has_exclusions:
        if any(map(rule.is_excluded, _list_paths(call))):
            return True
        if _names_excluded_file(rule, _list_words(f"{call.name}\n{call.subject}\n{command}"), folders):
            return True
    return _has_withheld_file(rule, _place(_list_filled_files(rule, command), folders))


def _list_filled_files(rule: FileRule, command: str) -> list[str]:
    """Return the files whose new text a command spells out, as `echo A=1 >> .env` does."""
    files = _PATCHED_FILE.findall(command)
    if _GIVES_TEXT.search(command):
        files += map(_unquote, _WRITE_TARGET.findall(command))
    for arguments in _IN_PLACE_EDIT.findall(command):
        *words, last = map(_unquote, re.findall(_SHELL_WORD, arguments))
        files += [last, *filter(rule.list_existing, words)]
    return files


def _has_withheld_file(rule: FileRule, paths: Sequence[str]) -> bool:
    return any(map(rule.is_excluded, paths)) or bool(rule.find_private(paths))


def _names_private_file(rule: FileRule, words: Iterable[str], folders: Sequence[str]) -> bool:
    """A word counts if it has a private name, or if it is a file on this machine that proves to be private."""
    paths = []
    for word in _place(words, folders):
        plain = word.replace("*", "").replace("?", "")
        paths += [plain] if has_private_name(plain) else rule.list_existing(word)
    return bool(rule.find_private(paths))


def _names_excluded_file(rule: FileRule, words: Iterable[str], folders: Sequence[str]) -> bool:
    """A word that is no file here counts only by its folder, or `client-*` would cover "client-side"."""
    if not rule.has_exclusions:
        return False
    for word in _place(words, folders):
        parent = word if Workspace(word).is_absolute else word.replace("\\", "/").rpartition("/")[0]
        if any(map(rule.is_excluded, filter(None, [parent, *rule.list_existing(word)]))):
            return True
    return False


def _find_command(call: ToolUse) -> str:
    if call.kind == "shell":
        return "\n".join(dict.fromkeys([call.subject, call.ask.text if call.ask else call.subject]))
    return "\n".join(value for key, value in _list_parameters(call.params) if key == "command")


def _list_folders(call: ToolUse) -> list[str]:
    """Return the folder in which a call starts, where "" is the chat's, and each that its command changes to."""
    folders = [first_string(dict(call.params), CWD_PARAMETERS)]
    for target in _FOLDER_CHANGE.findall(_find_command(call))[:MAX_FOLDER_CHANGES]:
        folders += _place([_unquote(target)], folders[-1:])
    return folders


def _list_paths(call: ToolUse) -> list[str]:
    """Return the files and folders that a call's parameters name, and the folders that its command works in."""
    parameters = list(_list_parameters(call.params))
    for ask in _list_asks(call):  # an ACP request can be all that has the arguments
        arguments = "\n".join([ask.text if call.kind in ("mcp", "other") else "", *ask.details])
        parameters += _JSON_PAIR.findall(arguments) + _NAMED_VALUE.findall(arguments)
    given = [value for key, value in parameters if _PATH_KEY.search(key) and "\n" not in value]
    paths = [*call.files, *_list_folders(call), *(value.replace("*", "") for value in given if not _is_url(value))]
    return [path for path in paths if path]


def _list_parameters(value: object, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each text in the parameters with its key. An MCP call's arguments can be JSON inside a text."""
    if depth > MAX_DEPTH:
        return
    if isinstance(value, str) and key in ("parameters", "arguments", "args"):
        value = record(value) or value
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _list_parameters(item, str(name), depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _list_parameters(item, key, depth + 1)


def _list_words(text: str) -> set[str]:
    """Return all in a text that could be a path, also where it is quoted or joined to more, as in `HEAD:.env`."""
    words = {_unquote(word) for pattern in (_QUOTED, _BARE) for word in re.findall(pattern, text)}
    words = {word for word in words if not _is_url(word)}
    words |= {part for word in words if ":" in word for part in re.split(r"(?<!\b[A-Za-z]):", word)}
    words |= {word[2:] for word in words if word.startswith(("a/", "b/"))}  # as a diff names a file
    words |= {word[1:] for word in words if word.startswith("@")}  # as curl does
    return words - {""}


def _unquote(word: str) -> str:
    word = word.strip("\"'").replace("\\ ", " ")
    return re.sub(r"^\$PWD/", "", re.sub(r"^\$HOME/", "~/", word))


def _is_url(word: str) -> bool:
    return word.startswith(("http://", "https://"))


def _place(words: Iterable[str], folders: Sequence[str]) -> list[str]:
    """Return each word as a path from each of the folders."""
    paths = []
    for word in words:
        if word.startswith("~") or Workspace(word).is_absolute:
            paths.append(word)
        else:
            paths += [f"{folder}/{word}" if folder else word for folder in folders]
    return paths
