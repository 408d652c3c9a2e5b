"""Applies the rule in `privacy.py` to tool calls and requests, for threads and history commands alike.

A call loses its input and output if it touches a private or excluded file, and its subject too if that names an
excluded file or spells out what goes into a private one. What the agent says in its own words is left alone.

Some agents keep one shell, so a `cd` lasts into their later calls. `shell_folder` is where such a shell would be.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from bridge.base.model import Ask, FileEdit, ToolUse
from bridge.base.workspace import Workspace
from bridge.cursor.decoding import first_string, record
from bridge.cursor.tools import CWD_PARAMETERS
from bridge.daemon.project.privacy import MAX_PATH_LENGTH, FileRule, has_private_name
from bridge.daemon.project.shell import (
    QUOTED,
    expand_braces,
    is_url,
    list_command_words,
    list_folder_changes,
    list_read_words,
    list_words,
    list_written_files,
)

WITHHELD = "(withheld)"
MAX_PARAMETER_DEPTH = 8  # of a call's parameters
MAX_FOLDER_CHANGES = 8  # that are followed in one command

Calls = tuple[ToolUse, ...]

_AGENTS_OWN_WORDS = ("todo", "plan", "task", "question")  # the kinds of call that hold nothing else
_PATH_KEY = re.compile(r"path|file|dir|folder|glob|include|ur[il]|cwd|source|dest|target", re.IGNORECASE)
_JSON_PAIR = re.compile(r'"(\w{1,60})": ?"([^"\n]{1,1024})"')
_JSON_KEY = re.compile(r'"([^"\n]{1,1024})": ?["\[{]')
_NAMED_VALUE = re.compile(r"^(\w{1,60}): (.{1,1024})$", re.MULTILINE)
_TOOL_NAME = re.compile(r"[\w-]+")  # an ACP call can have its title for a name
_PATCHED_FILE = re.compile(
    r'^(?:\*\*\* (?:Add File|Update File|Move to): |\+\+\+ "?(?:b/)?)([^\t\r\n"]+)', re.MULTILINE
)
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd|popd|Set-Location)\b")
_NO_SUCH_FOLDER = re.compile(r"\bcd:.{0,300}no such file", re.IGNORECASE)

_FILE_EXTENSION = re.compile(r"\w\.[A-Za-z]\w{0,4}$")

# Code is full of what reads as a private file's name, such as `item.key`.
_ATTRIBUTE = re.compile(r"(?:[\w$]+\??|\.\w+(?<!\.env))(?:\.\w+)*\.(?:key|env)(?:\.\w+)*:?")
_WELL_KNOWN_ATTRIBUTE = re.compile(r"(?:process|import\.meta|Deno|Bun|os|self|this)\\?\.(?:env|key)\b[^/]*")
_NOT_IN_A_PATH = re.compile(r"""[(){}\[\]=;"'`<>]|^[^/\\]*\s""")

_FILE_HEADING = r"^(?:==>|-{3,9}|={3,9}) (?:File: )?(.{1,1024}) (?:<==|-{3,9}|={3,9})(?=\r?\n|$)"  # as head prints
_DIFF_HEADING = re.compile(r'^(?:---|\+\+\+) "?[a-z]/([^\t"\n]{1,1024})', re.MULTILINE)  # as git prints
_GIT_ESCAPES = re.compile(r"(?:\\3[0-7]{2}(?:\\2[0-7]{2})+)+")  # a name's letters beyond ASCII, as UTF-8 in octal
_RUNS_GIT = re.compile(r"\bgit\s")
_COLUMN_END = re.compile(r"[\t\n]|  |: | \| ")
# The ways in which an output says which file its lines come from.
_SOURCES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^((?:[A-Za-z]:)?[^\s:][^:\n]{0,1024}):\d+:",  # grep -n
        r"^([^\s:]{1,300}?)-\d+-",  # the lines around its match
        r'^(?:---|\+\+\+) "?(?:[a-z]/)?([^\t"\n]{1,1024})',  # a diff
        _FILE_HEADING,
        r"(?i)^[#* ]{0,8}(?:file|path):\*{0,2} `?([^`\n]{1,1024})",
        r"^```\d+:\d+:(.{1,1024})",  # Cursor's citation
        r'(?i)(?:path|file|name|uri)"?[:=] ?"([^"\n]{1,1024})"',  # JSON, XML
    )
]
# The ways that also fit a line of code or prose.
_POSSIBLE_SOURCES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^ {0,8}[\w^~/-]{1,60}:([^\s:]{1,1024}):",  # git grep
        r"^( {0,8}(?:[A-Za-z]:)?[^:\n]{1,1024}):",  # grep
        r"^(.{1,1024})\n *\d+[:|-]",  # ripgrep's heading
        r'"([^"\n]{1,1024})": ?[\[{]',
    )
]
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def withhold_calls(rule: FileRule, calls: Sequence[ToolUse], shell_folder: str = "") -> Calls:
    """Return calls that were made one after another as Discord may see them."""
    return withhold_groups(rule, [(calls, shell_folder)])[0]


def withhold_groups(rule: FileRule, groups: Iterable[tuple[Sequence[ToolUse], str]]) -> list[Calls]:
    """Do `withhold_calls` for each group of calls and its shell's folder, and ask git only once for them all."""
    checked = [list(_check_in_order(rule, calls, shell_folder)) for calls, shell_folder in groups]
    rule.find_private(path for checks in checked for check in checks for path in check.list_possibly_private())
    shown = []
    for checks in checked:
        # A call that changes several files is several uses with one output.
        touching = {check.call.call_id for check in checks if check.touches_withheld_file()}
        shown.append(tuple(_withhold_call(check, check.call.call_id in touching) for check in checks))
    return shown


def withhold_subject(rule: FileRule, call: ToolUse, shell_folder: str = "") -> ToolUse:
    """Return the call without the names of excluded files, and without a command that fills a private file."""
    return _withhold_subject(_CallCheck(rule, call, shell_folder))


def without_output(call: ToolUse) -> ToolUse:
    """Return the call with a mark in place of its output, unless that is the agent's or the user's own words."""
    if call.kind in _AGENTS_OWN_WORDS:
        return call
    return replace(call, result=call.result and WITHHELD, error=call.error and WITHHELD)


def follow_shell(shell_folder: str, calls: Iterable[ToolUse]) -> str:
    """Return the shell's folder after these calls, where "" is the chat's. It reads no file."""
    for call in calls:
        if call.kind != "shell" or (call.ask and call.ask.was_rejected):
            continue
        if not _CHANGES_FOLDER.search(call.subject) or _NO_SUCH_FOLDER.search(call.result or call.error or ""):
            continue
        if changes := list_folder_changes(call.subject, only_lasting=True):
            shell_folder = _follow_folder_changes(_find_given_folder(call) or shell_folder, changes)[-1]
    return shell_folder


def is_withheld_file(rule: FileRule, path: str) -> bool:
    """Return whether the file's contents stay on this machine, for either reason."""
    return _has_withheld_file(rule, [path])


def is_withheld_output(rule: FileRule, text: str) -> bool:
    """Return whether a tool's output names an excluded file, or has lines that it says are from a private one."""
    return _OutputCheck(rule, text, [""]).is_withheld()


def names_withheld_file(rule: FileRule, command: str) -> bool:
    """Return whether a shell command names an excluded file, or may print a private one."""
    if _has_withheld_file(rule, _list_read_files(rule, command, [""])):
        return True
    return _names_excluded_file(rule, list_command_words(command), [""])


class _OutputCheck:
    """Finds the files that a tool's output speaks of."""

    def __init__(self, rule: FileRule, text: str, folders: Sequence[str], *, is_from_git: bool = False) -> None:
        if text.lstrip().startswith(("{", "[")):
            text = _unescape_json(text)
        self._text = _unescape_git(_TERMINAL_COLOUR.sub("", text).replace("\r\n", "\n"))
        in_diffs = set(_DIFF_HEADING.findall(self._text))
        if is_from_git or in_diffs:  # git names a file from its repository's top
            folders = [*folders, *(top for folder in folders for top in rule.list_repositories_above(folder))]
        self._rule, self._folders = rule, folders
        stated = {found.strip() for pattern in _SOURCES for found in pattern.findall(self._text)}
        possible = {found for pattern in _POSSIBLE_SOURCES for found in pattern.findall(self._text)}
        likely = stated | {found.strip() for found in possible if not _is_code_or_prose(found)}
        self._sources = stated | {found.strip() for found in possible}
        self._changed_files = _join_to_folders(in_diffs, folders)  # which may have been deleted
        self.files = _list_files(rule, self._sources, likely, folders) + self._changed_files

    def is_withheld(self) -> bool:
        """Return whether the output has lines from a private file, or names an excluded one."""
        if self._rule.find_private(self.files):
            return True
        if not self._rule.has_exclusions:
            return False
        with_spaces = {cell.strip() for cell in _COLUMN_END.split(self._text) if " " in cell.strip()}
        listed = _list_files(self._rule, with_spaces, (), self._folders)
        if any(map(self._rule.is_excluded, self._changed_files + listed)):
            return True
        return _names_excluded_file(self._rule, self._sources | list_words(self._text), self._folders)


class _CallCheck:
    """Finds the files that one call touches, and judges them."""

    def __init__(self, rule: FileRule, call: ToolUse, shell_folder: str) -> None:
        self.rule, self.call = rule, call
        self._parameters = list(_list_parameters(call.params))
        self._command = self._find_command()
        changes = list_folder_changes(self._command)[:MAX_FOLDER_CHANGES]
        given_folder = _find_given_folder(call)
        self._named_folders = _follow_folder_changes(given_folder, changes)
        self.folders = list(self._named_folders)  # from which its paths may start
        # Not every agent keeps its shell, so the call may or may not run in this folder.
        self._inherited_folder = ""
        if call.kind == "shell" and shell_folder and not given_folder:
            inherited = _follow_folder_changes(shell_folder, changes)
            self.folders += [folder for folder in inherited if not rule.is_excluded(folder)]
            leaves_first = bool(changes and _CHANGES_FOLDER.match(self._command))
            self._inherited_folder = inherited[1] if leaves_first else shell_folder

    def list_possibly_private(self) -> list[str]:
        """Return every path that the other methods may ask `find_private` about."""
        if self.call.kind in _AGENTS_OWN_WORDS:
            return []
        return [*self._touched_files, *self._written_files, *(self._output.files if self._output else ())]

    def touches_withheld_file(self) -> bool:
        """Return whether the call reads or changes a private file, or names an excluded one."""
        call = self.call
        if call.kind in _AGENTS_OWN_WORDS:
            return False
        is_unknown_file = call.name == "Read" and not call.files and not re.search(r"[./\\]", call.subject)
        if is_unknown_file or _has_withheld_file(self.rule, self._touched_files):
            return True
        return self._names_excluded_file(f"{self._title}\n{self._command}")

    def has_withheld_subject(self) -> bool:
        """Return whether the call's subject names an excluded file, or spells out a private one's contents."""
        call, rule = self.call, self.rule
        if call.kind in _AGENTS_OWN_WORDS:
            return False
        if any(map(rule.is_excluded, self._paths)) or self._names_file_in_inherited_folder():
            return True
        if self._names_excluded_file(f"{call.name}\n{call.subject}\n{self._command}"):
            return True
        return _has_withheld_file(rule, self._written_files)

    def has_withheld_output(self) -> bool:
        """Return whether the call's output may not leave."""
        return bool(self._output and self._output.is_withheld())

    def _names_excluded_file(self, text: str) -> bool:
        if not self.rule.has_exclusions:
            return False
        return _names_excluded_file(self.rule, list_words(text) | list_command_words(self._command), self.folders)

    def _names_file_in_inherited_folder(self) -> bool:
        """Return whether the shell was left in an excluded folder, and the command names what may be a file there."""
        if not (self._inherited_folder and self.rule.is_excluded(self._inherited_folder)):
            return False
        for word in list_command_words(self._command):
            if _is_whole_path(word) or self.rule.list_existing(word):
                continue
            if _FILE_EXTENSION.search(word) or self.rule.list_existing(f"{self._inherited_folder}/{word}"):
                return True
        return False

    def _find_command(self) -> str:
        call = self.call
        if call.kind == "shell":
            return "\n".join(dict.fromkeys([call.subject, call.ask.text if call.ask else call.subject]))
        return "\n".join(value for key, value in self._parameters if key == "command")

    @cached_property
    def _title(self) -> str:
        """The words of a call that names no file in any other way. An ACP call may have only its title."""
        call = self.call
        if call.kind in ("read", "edit", "delete", "other") and not call.files:
            return f"{call.name}\n{call.subject}"
        return ""

    @cached_property
    def _paths(self) -> list[str]:
        """The files and folders that the call's parameters name, and the folders that its command changes to."""
        call, parameters = self.call, list(self._parameters)
        texts = [value for _, value in parameters]
        keys = [key for key, _ in parameters]
        for ask in _list_asks(call):  # an ACP request can be all that has the arguments
            has_arguments = call.kind in ("mcp", "other") or (call.kind == "edit" and not (call.files or ask.edits))
            arguments = "\n".join([ask.text if has_arguments else "", *ask.details])
            parameters += _JSON_PAIR.findall(arguments) + _NAMED_VALUE.findall(arguments)
            keys += _JSON_KEY.findall(arguments)
            texts += map(_unescape_json, [ask.text, *ask.details])
        given = [value for key, value in parameters if _PATH_KEY.search(key) and "\n" not in value]
        given += [key for key in keys if re.search(r"[./\\]", key)]  # as in `changes: {".env": …}`
        if call.kind != "shell":
            given += _PATCHED_FILE.findall("\n".join(texts))
        paths = [*call.files, *self._named_folders, *(value.replace("*", "") for value in given if not is_url(value))]
        return [path for path in paths if path]

    @cached_property
    def _touched_files(self) -> list[str]:
        edited = [edit.path for ask in _list_asks(self.call) for edit in ask.edits]
        read = _list_read_files(self.rule, self._command, self.folders)
        titled = _list_read_files(self.rule, self._title, [""])
        return [path for path in (*self._paths, self._inherited_folder, *edited, *read, *titled) if path]

    @cached_property
    def _written_files(self) -> list[str]:
        files = _PATCHED_FILE.findall(self._command) + list_written_files(self._command)
        paths = _join_to_folders(files, self.folders)
        matched = [match for path in paths for match in self.rule.expand_glob(path)]
        return [path.replace("*", "") for path in paths if path.strip("*")] + matched

    @cached_property
    def _output(self) -> _OutputCheck | None:
        call = self.call
        output = "\n".join(filter(None, (call.result, call.error)))
        is_one_file = call.kind in ("read", "edit", "delete") and len(call.files) == 1
        has_several = "paths" in call.params or re.match(_FILE_HEADING, output.lstrip())
        if not output or (is_one_file and not has_several):  # one file's text may mention any other
            return None
        return _OutputCheck(self.rule, output, self.folders, is_from_git=bool(_RUNS_GIT.search(self._command)))


def _check_in_order(rule: FileRule, calls: Sequence[ToolUse], shell_folder: str) -> Iterator[_CallCheck]:
    for call in calls:
        yield _CallCheck(rule, call, shell_folder)
        shell_folder = follow_shell(shell_folder, [call])


def _withhold_subject(check: _CallCheck) -> ToolUse:
    call = check.call
    if not check.has_withheld_subject():
        return call
    files = tuple(WITHHELD if check.rule.is_excluded(file) else file for file in call.files)
    name = call.name if _TOOL_NAME.fullmatch(call.name) else "Tool"
    return replace(call, name=name, subject=", ".join(dict.fromkeys(files)) or WITHHELD, files=files)


def _withhold_call(check: _CallCheck, touches_file: bool) -> ToolUse:
    """Return the call without whichever of its subject, parameters, requests and output may not leave."""
    call = check.call
    if call.kind in _AGENTS_OWN_WORDS:
        return call
    shown = _withhold_subject(check)
    if call.ask and call.ask.kind == "approval":
        asks = [_withhold_request(check, ask, shown, touches_file) for ask in _list_asks(call)]
        shown = replace(shown, ask=asks[-1], earlier_asks=tuple(asks[:-1]))
    has_lost_subject = shown.subject != call.subject
    if has_lost_subject or (touches_file and call.kind != "shell"):
        shown = replace(shown, params={})
    if has_lost_subject or touches_file or check.has_withheld_output():
        shown = without_output(shown)
    return shown


def _withhold_request(check: _CallCheck, ask: Ask, shown: ToolUse, touches_file: bool) -> Ask:
    """Return the request without what is private. A command that only names a private file stays whole."""
    rule, call = check.rule, check.call
    edits = tuple(_withhold_edit(rule, edit) for edit in ask.edits)
    may_hold_contents = touches_file and call.kind not in ("shell", "read", "delete", "search")
    has_withheld_edit = any(is_withheld_file(rule, edit.path) for edit in ask.edits)
    said = [ask.title, *ask.details, "" if ask.edits or call.files else ask.text]  # a file's text may name any other
    names_excluded = _names_excluded_file(rule, list_words("\n".join(said)), check.folders)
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


def _has_withheld_file(rule: FileRule, paths: Sequence[str]) -> bool:
    return any(map(rule.is_excluded, paths)) or bool(rule.find_private(paths))


def _list_read_files(rule: FileRule, command: str, folders: Sequence[str]) -> list[str]:
    """Return the files that a command may print, with those that its wildcards match."""
    words: set[str] = set()
    likely: set[str] = set()
    for argument in expand_braces(set(list_read_words(command))):
        parts = list_words(argument)
        words |= {argument, *parts}
        if re.search(r"[\s({]", argument):  # a script or a sentence, where a file's name is in quotes or unlike code
            likely |= {part for part in parts if not _ATTRIBUTE.fullmatch(part) and " " not in part}
            likely |= {quoted[1:-1] for quoted in re.findall(QUOTED, argument)}
            if re.fullmatch(r"[\w ./~-]+\.\w+", argument):
                likely.add(argument)
        else:
            likely |= parts
    matched = [path for word in _join_to_folders(words, folders) for path in rule.expand_glob(word)]
    return _list_files(rule, words, likely, folders) + matched


def _list_files(rule: FileRule, words: Iterable[str], likely: Iterable[str], folders: Sequence[str]) -> list[str]:
    """Return the words that are files here, and those of the `likely` ones that have a private name.

    The second kind need not exist, since it may have been deleted or be on another host.
    """
    names = (word.replace("*", "").replace("?", "") for word in likely)
    private = [name for name in names if has_private_name(name) and not _WELL_KNOWN_ATTRIBUTE.fullmatch(name)]
    return _join_to_folders(private, folders) + [
        path for word in _join_to_folders(words, folders) for path in rule.list_existing(word)
    ]


def _is_code_or_prose(text: str) -> bool:
    """Return whether the start of a line is unlike a file's name, as that of `if self.key:` is."""
    is_indented_attribute = text[:1].isspace() and _ATTRIBUTE.fullmatch(text.strip())
    return bool(is_indented_attribute or _NOT_IN_A_PATH.search(text.strip()))


def _names_excluded_file(rule: FileRule, words: Iterable[str], folders: Sequence[str]) -> bool:
    """Return whether any of the words is the path of an excluded file.

    A word that is no file here counts only by its folder, or `client-*` would cover "client-side".
    """
    if not rule.has_exclusions:
        return False
    for word in _join_to_folders(words, folders):
        parent = word if Workspace(word).is_absolute else word.replace("\\", "/").rpartition("/")[0]
        if any(map(rule.is_excluded, filter(None, [parent, *rule.list_existing(word)]))):
            return True
    return False


def _find_given_folder(call: ToolUse) -> str:
    """Return the working folder that the call's parameters give, if any."""
    return first_string(dict(call.params), (*CWD_PARAMETERS, "directory", "dir_path"))


def _follow_folder_changes(start: str, changes: Iterable[str]) -> list[str]:
    """Return the folder in which a command starts, where "" is the chat's, and each that it then changes to."""
    folders = [start]
    for change in changes:
        if change == "-":
            folders.append(folders[-2] if len(folders) > 1 else "")
        elif "$" in change:  # unknown, and most often the project's top
            folders.append("")
        else:
            folder = posixpath.normpath(_join_to_folders([change], folders[-1:])[0])[:MAX_PATH_LENGTH]
            folders.append("" if folder == "." else folder)
    return folders


def _list_parameters(value: object, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each key in the parameters with each text that it holds. An MCP call's can be JSON inside a text."""
    if depth > MAX_PARAMETER_DEPTH:
        return
    if isinstance(value, str) and key in ("parameters", "arguments", "args"):
        value = record(value) or value
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        yield key, ""
        for name, item in value.items():
            yield from _list_parameters(item, str(name), depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _list_parameters(item, key, depth + 1)


def _unescape_json(text: str) -> str:
    return re.sub(r'\\(["\\/nt])', lambda escape: "\n" if escape[1] in "nt" else escape[1], text)


def _unescape_git(text: str) -> str:
    def decode(escapes: re.Match[str]) -> str:
        return bytes(int(digits, 8) for digits in escapes[0].split("\\")[1:]).decode(errors="replace")

    return _GIT_ESCAPES.sub(decode, text)


def _is_whole_path(word: str) -> bool:
    return word.startswith("~") or Workspace(word).is_absolute


def _join_to_folders(words: Iterable[str], folders: Sequence[str]) -> list[str]:
    """Return each word as a path from each of the folders."""
    paths = []
    for word in words:
        if _is_whole_path(word):
            paths.append(word)
        else:
            paths += [f"{folder}/{word}" if folder else word for folder in dict.fromkeys(folders)]
    return paths
