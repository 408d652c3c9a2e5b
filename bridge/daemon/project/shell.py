"""Reads a shell command line well enough to tell which files it may print, which it writes, and where it ends up.

It runs nothing and reads no file. A backslash escapes only a space, a quote or a line's end, so Windows paths survive.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, pairwise

from bridge.daemon.project.privacy import MAX_PATH_LENGTH

MAX_SHELL_NESTING = 8  # of `$(…)` and `sh -c`. What is deeper is read as plain words.
MAX_VARIABLE_VALUES = 100  # that one word may stand for

_BLANK = re.compile(r"(?:[^\S\n]|\\\n)+")
_COMMENT = re.compile(r"#[^\n]*")
_REDIRECT = re.compile(r"(<<<|<<-?|<|&?>[>|&]?)[ \t]*")
_SEPARATOR = re.compile(r"\|\||&&|\|&?|[;&\n()`]")
_PLAIN_RUN = r"""[^\s"`;|&<>()'\\$=-]+"""  # taken whole, since a command can be megabytes long
_WORD_PART = re.compile(rf"""'(?P<quoted>[^']*)'|\\(?P<escaped>[ "'();])|(?P<bare>[=-]>|{_PLAIN_RUN}|[^\s"`;|&<>()])""")
_PART_IN_QUOTES = re.compile(r"""\\(?P<escaped>["$`])|(?P<bare>[^"\\$]+|\\\\|[\\$])""")

QUOTED = r""""[^"\n]{1,1024}"|'[^'\n]{1,1024}'"""
_BARE = r"""(?:\\ |\$\{(?:HOME|PWD)\}|[^\s"'`;|&<>(){}\[\],=]){1,1024}"""
_BRACES = re.compile(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)")

_SHELL = re.compile(r"(?:ba|da|z|k|fi)?sh|ssh|su|eval|pwsh|powershell|cmd|wsl")
_INTERPRETER = re.compile(r"python[\d.]*|py|node|deno|bun|tsx|ruby|perl|php")
_WRAPPER = re.compile(r"sudo|time|env|command|xargs|git|then|do|else|if|[{!]|\w+=.*", re.DOTALL)
_POWERSHELL_WRITERS = ("set-content", "add-content", "out-file")
_GROUP_ENDS = ("", "}", "done", "fi")  # what stands before a redirect of several commands' output
_PRINTS_NO_CONTENTS = ("ls", "du", "stat", "rm", "touch", "chmod", "mkdir", "test", "[", "check-ignore")
_SHOWS_HUNKS = re.compile(r"-[a-zA-Z]{0,3}[pie][a-zA-Z]{0,3}|--patch|--interactive|--edit")  # of `git add`
_TAKES_A_PATTERN = ("grep", "egrep", "fgrep", "rg", "ag", "jq", "yq")
_PATTERN_OPTIONS = ("-e", "--regexp")
_JOINED_PATTERN = re.compile(r"--regexp=|-e.")
_OPTION_WITH_VALUE = re.compile(r"-[ABCmgt]|--(?:include|glob|type|max-count|context)")
_LEAVES_OUT = re.compile(r"--(?:exclude|exclude-dir|ignore|ignore-dir)")
_LEFT_OUT = re.compile(rf"{_LEAVES_OUT.pattern}=|(?:--i?glob=|:)?!.|:\^|:\(exclude\)")
_FIND_TESTS = ("-path", "-ipath", "-name", "-iname", "-wholename")
_FIND_NEGATIONS = ("-not", "!", "\\!", "-prune")
_SED = re.compile(r"g?sed")
_IN_PLACE = re.compile(r"-[a-zA-Z]{0,3}i|--in-?place")
_SCRIPT_OPTION = re.compile(r"-[nEpl]{0,3}e|--expression")
_SUBSTITUTION = re.compile(r"(?<![A-Za-z_.-])s([/|#@,:!~%]).{0,1024}?\1.{0,1024}?\1")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")

# How a script opens a file for writing. Each group is the expression that names the file.
_EXPRESSION = r"(?:[^,()\n]|\([^()\n]{0,200}\)){1,200}"
_WRITE_MODE = r"""\s{0,40}(?:mode=)?["'](?:[wax]|r\+)"""
_SCRIPT_WRITES = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?:f?open|openSync)\(({_EXPRESSION}),{_WRITE_MODE}",
        rf"\b(?:(?:write|append)(?:Text)?File(?:Sync)?|createWriteStream|(?:File|Bun)\.write|file_put_contents|set_key)"
        rf"\(\s{{0,40}}({_EXPRESSION})",
        rf"(\b\w{{1,60}}|\({_EXPRESSION}\))\.(?:write_text\(|write_bytes\(|open\({_WRITE_MODE})",
    )
]
_ASSIGNMENT = re.compile(r"\b(\w{1,60}) ?= ?([^\n;]{1,200})")
_STRING = re.compile(r"""["'`]([^"'`\n]{1,1024})["'`]""")


@dataclass(slots=True)
class ShellCommand:
    """One program with its arguments, which have lost their quotes."""

    words: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # the files after `<`
    outputs: list[str] = field(default_factory=list)  # the files after `>`
    texts: list[str] = field(default_factory=list)  # its heredocs and here-strings
    reads_pipe: bool = False
    writes_pipe: bool = False
    is_nested: bool = False  # it runs in a shell of its own

    @property
    def program(self) -> str:
        """The program's name, past any `sudo` or the like. For git it is the subcommand."""
        return next((_to_program_name(word) for word in self.words if not _WRAPPER.fullmatch(word)), "")

    @property
    def arguments(self) -> list[str]:
        """The words after the program's name."""
        return self.list_words_after(re.compile(re.escape(self.program))) or []

    def list_words_after(self, program: re.Pattern[str]) -> list[str] | None:
        """Return what follows a program wherever it stands, as after `docker exec app`, or None if it is not there."""
        for place, word in enumerate(self.words):
            if program.fullmatch(_to_program_name(word)):
                return self.words[place + 1 :]
        return None


@lru_cache(maxsize=256)
def parse_commands(line: str, depth: int = 0) -> tuple[ShellCommand, ...]:
    """Return every command in a command line, with those inside `$(…)` and those that it hands to another shell."""
    parser = _ShellParser(line)
    parser.read_commands(depth)
    commands = list(parser.commands)
    for command in parser.commands:
        arguments = None if command.program == "yq" else command.list_words_after(_SHELL)  # yq has its own `eval`
        if arguments is not None and depth < MAX_SHELL_NESTING:
            scripts = [word for word in arguments if re.search(r"[\s<>]", word)]
            command.words = [word for word in command.words if not re.search(r"[\s<>]", word)]
            commands += [inner for script in scripts + command.texts for inner in parse_commands(script, depth + 1)]
    return tuple(commands)


def list_read_words(line: str) -> Iterator[str]:
    """Yield the arguments and inline scripts that may name a file which the command line prints."""
    for command in parse_commands(line):
        yield from command.inputs
        yield from _list_scripts(command)
        if _prints_only_names(command) and not (command.writes_pipe or command.is_nested):
            continue
        if command.program in _TAKES_A_PATTERN:
            yield from _drop_left_out(_drop_pattern(command))
        else:
            yield from _drop_left_out(command.words)


def list_written_files(line: str) -> list[str]:
    """Return the files whose new text the command line spells out, as `echo A=1 >> .env` does."""
    commands = parse_commands(line)
    has_text = any(map(_gives_text, commands))
    files = []
    for command in commands:
        takes_others_text = command.reads_pipe or command.program in _GROUP_ENDS
        if _gives_text(command) or (has_text and takes_others_text):
            files += command.outputs + _list_written_from_input(command)
        if command.program in _POWERSHELL_WRITERS:
            files += command.arguments
        files += _list_edited_in_place(command)
        for script in _list_scripts(command):
            files += _list_written_by_script(script)
    variables = _list_variables(commands)
    files = [value for file in files for value in _expand_variables(file, variables)]
    return [file for file in expand_braces(files) if file and not file.startswith("-")]


def list_folder_changes(line: str, *, only_lasting: bool = False) -> list[str]:
    """Return each folder that the command line changes to, or only those that the shell is still in afterwards."""
    folders = []
    for command in parse_commands(line):
        if command.program in ("cd", "pushd", "set-location") and not (only_lasting and command.is_nested):
            folders.append(next((word for word in command.arguments if not re.match(r"-.", word)), "~"))
        elif command.program == "popd":
            folders.append("-")
        elif "-C" in command.words[:-1] and command.program not in _TAKES_A_PATTERN and not only_lasting:
            folders.append(command.words[command.words.index("-C") + 1])
    return folders


class _ShellParser:
    def __init__(self, line: str) -> None:
        self.commands: list[ShellCommand] = []
        self._line, self._at = line, 0
        self._heredocs: list[
            tuple[ShellCommand, str]
        ] = []  # whose text starts on the next line, with their end markers

    def read_commands(self, depth: int, *, is_substitution: bool = False) -> None:
        """Read to the end of the line, or to the `)` that ends a `$(`."""
        open_brackets, is_in_backticks = 0, False
        command = self._start_command(is_nested=depth > 0)
        while self._at < len(self._line):
            if self._take(_BLANK):
                continue
            if comment := self._take(_COMMENT):
                command.words.append(comment[0])  # in a copy of a terminal, `#` can be the prompt
            elif redirect := self._take(_REDIRECT):
                self._add_redirect(command, redirect[1], self._read_word(depth))
            elif separator := self._take(_SEPARATOR):
                sign = separator[0]
                if sign == ")" and is_substitution and not open_brackets:
                    return
                if sign == "\n":
                    self._read_heredocs()
                    if command == ShellCommand(is_nested=command.is_nested):  # a blank line, of which there can be many
                        continue
                open_brackets = max(0, open_brackets + (sign == "(") - (sign == ")"))
                is_in_backticks ^= sign == "`"
                is_pipe = command.writes_pipe = sign in ("|", "|&")
                command = self._start_command(is_nested=bool(depth or open_brackets or is_in_backticks))
                command.reads_pipe = is_pipe
            else:
                command.words.append(self._read_word(depth))

    def _start_command(self, *, is_nested: bool) -> ShellCommand:
        self.commands.append(ShellCommand(is_nested=is_nested))
        return self.commands[-1]

    def _add_redirect(self, command: ShellCommand, sign: str, word: str) -> None:
        if sign == "<<<":
            command.texts.append(word)
        elif sign.startswith("<<") and not word.isdigit():  # `1<<3` is arithmetic
            self._heredocs.append((command, word.removeprefix("\\")))
        elif sign.startswith("<"):
            command.inputs.append(word)
        else:
            command.outputs.append(word)

    def _read_heredocs(self) -> None:
        for command, marker in self._heredocs:
            end = re.compile(rf"^[ \t]*{re.escape(marker)}\r?$|\Z", re.MULTILINE).search(self._line, self._at)
            assert end
            command.texts.append(self._line[self._at : end.start()])
            self._at = end.end()
        self._heredocs.clear()

    def _read_word(self, depth: int) -> str:
        parts, is_quoted = [], False
        while True:
            if self._line.startswith("$(", self._at) and depth < MAX_SHELL_NESTING:
                self._at += 2
                self.read_commands(depth + 1, is_substitution=True)
                parts.append("$PWD")  # before a path it is most often `$(pwd)`, or git's top folder
            elif self._line.startswith('"', self._at):
                self._at += 1
                is_quoted = not is_quoted
            elif part := self._take(_PART_IN_QUOTES if is_quoted else _WORD_PART):
                parts.append(part[part.lastgroup or 0])
            else:
                return expand_folder_variable("".join(parts))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match the pattern at the current position, and move past it if it matches."""
        if found := pattern.match(self._line, self._at):
            self._at = found.end()
        return found


def expand_folder_variable(word: str) -> str:
    """Return the word with `~` for a leading `$HOME`, and without a leading `$PWD/`."""
    word = re.sub(r"^(?:\$HOME|\$\{HOME\}|\$env:USERPROFILE|%USERPROFILE%)(?=[/\\]|$)", "~", word)
    return re.sub(r"^(?:\$PWD|\$\{PWD\})/", "", word)


@lru_cache(maxsize=256)
def _to_program_name(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def _prints_only_names(command: ShellCommand) -> bool:
    """Return whether a command shows none of the text of the files that it names."""
    if command.program == "find":
        return not any(word.startswith(("-exec", "-ok")) for word in command.words)
    if command.program == "add":
        return not any(map(_SHOWS_HUNKS.fullmatch, command.arguments))
    return command.program in _PRINTS_NO_CONTENTS


def _gives_text(command: ShellCommand) -> bool:
    """Return whether a command spells out text of its own, as `echo`, a heredoc or sed's `s/old/new/` does."""
    if any(map(_SUBSTITUTION.search, command.list_words_after(_SED) or [])):
        return True
    return bool(command.texts or {"echo", "printf"} & set(command.words)) or command.program in _POWERSHELL_WRITERS


def _list_variables(commands: Iterable[ShellCommand]) -> dict[str, list[str]]:
    """Return the values that the commands give each variable, by an assignment or in a `for` loop."""
    variables: dict[str, list[str]] = {}
    for command in commands:
        if command.program == "for" and command.arguments[1:2] == ["in"]:
            assigned = [(command.arguments[0], word) for word in command.arguments[2:]]
        elif command.program in ("", "export", "local", "readonly"):
            assigned = [(word.partition("=")[0], word.partition("=")[2]) for word in command.words if "=" in word]
        else:
            continue
        for name, word in assigned:
            values = _expand_variables(word, variables)
            variables[name] = [*variables.get(name, []), *values][-MAX_VARIABLE_VALUES:]
    return variables


def _expand_variables(word: str, variables: dict[str, list[str]]) -> list[str]:
    """Return all that a path may stand for. A variable of no known value is left as it is."""
    if len(word) > MAX_PATH_LENGTH:
        return [word]
    words = [word]
    for found in reversed(list(_VARIABLE.finditer(word))):
        values = variables.get(found[1], [found[0]])
        choices = (each[: found.start()] + value + each[found.end() :] for each in words for value in values)
        words = [choice[:MAX_PATH_LENGTH] for choice in islice(choices, MAX_VARIABLE_VALUES)]
    return words


def _list_scripts(command: ShellCommand) -> list[str]:
    """Return the code that a command hands to Python, Node or the like."""
    arguments = command.list_words_after(_INTERPRETER)
    if arguments is None:
        return []
    return [word for word in arguments if "(" in word] + command.texts


def _list_written_by_script(script: str) -> list[str]:
    """Return the strings in each expression that names a file to write, and in the variables that it uses."""
    expressions = "\n".join(found for pattern in _SCRIPT_WRITES for found in pattern.findall(script))
    variables = set(re.findall(r"\w+", _STRING.sub("", expressions)))
    values = [value for name, value in _ASSIGNMENT.findall(script) if name in variables and "read" not in value]
    return _STRING.findall("\n".join([expressions, *values]))


def _list_written_from_input(command: ShellCommand) -> list[str]:
    """Return the files into which a program such as `tee` copies its standard input."""
    if command.program == "dd":
        return [word.removeprefix("of=") for word in command.arguments if word.startswith("of=")]
    if command.program in ("cp", "install") and "/dev/stdin" in command.arguments:
        return command.arguments[-1:]
    return command.list_words_after(re.compile("tee|sponge")) or []


def _list_edited_in_place(command: ShellCommand) -> list[str]:
    """Return the files that sed, Perl, yq or sd changes by what its arguments say."""
    if command.program == "sd":  # which takes a pattern and its replacement first
        return [word for word in command.arguments if not word.startswith("-")][2:]
    arguments = command.list_words_after(re.compile("g?sed|perl|yq")) or []
    if not any(map(_IN_PLACE.match, arguments)):
        return []
    if command.program == "yq":
        arguments = [word for word in arguments if word not in ("e", "eval", "ea", "eval-all")]
    operands = [(before, word) for before, word in pairwise(["", *arguments]) if word and not word.startswith("-")]
    files = [word for before, word in operands if not _SCRIPT_OPTION.fullmatch(before)]
    if len(files) == len(operands):  # no option gives the script, so it comes first
        files = files[1:]
    if command.program == "find" and set(command.words).isdisjoint(_FIND_NEGATIONS):
        files += [word for before, word in pairwise(command.words) if before in _FIND_TESTS]
    return [file for file in files if not re.fullmatch(r"s(\W).*\1[gi]*", file)]


def _drop_pattern(command: ShellCommand) -> list[str]:
    """Return the arguments of grep or jq without what it looks for, which is the first unless an option gives it."""
    arguments, is_grep = command.arguments, command.program not in ("jq", "yq")
    pairs = list(pairwise(["", *arguments]))
    joined = {word for word in arguments if is_grep and _JOINED_PATTERN.match(word)}
    if joined or any(word in (*_PATTERN_OPTIONS, "-f", "--file") for word in arguments):
        return [word for before, word in pairs if before not in _PATTERN_OPTIONS and word not in joined]
    has_one_operand = sum(not word.startswith("-") for word in arguments) == 1
    if command.program == "yq" and has_one_operand and not (command.reads_pipe or command.inputs):
        return arguments  # yq needs no pattern, so that is its file
    for place, (before, word) in enumerate(pairs):
        is_value = is_grep and (_OPTION_WITH_VALUE.fullmatch(before) or _LEAVES_OUT.fullmatch(before))
        if before == "--" or not (word.startswith("-") or is_value):
            return arguments[:place] + arguments[place + 1 :]
    return arguments


def _drop_left_out(words: list[str]) -> Iterator[str]:
    """Yield the words other than those that tell a program which files to skip."""
    padded = ["", "", *words, ""]
    for earlier, before, word, after in zip(padded, padded[1:], words, padded[3:], strict=False):
        is_skipped_by_find = before in _FIND_TESTS and (earlier in ("-not", "!", "\\!") or after == "-prune")
        if not (is_skipped_by_find or _LEAVES_OUT.fullmatch(before) or _LEFT_OUT.match(word)):
            yield word


def list_command_words(command: str) -> set[str]:
    """Return all in a command that could be a path, both as it is written and as the shell joins it."""
    joined = (word for each in parse_commands(command) for word in (*each.words, *each.inputs, *each.outputs))
    return list_words(command) | {word for word in expand_braces(joined) if word and not is_url(word)}


def list_words(text: str) -> set[str]:
    """Return all in a text that could be a path, also where it is quoted or joined to more, as in `HEAD:.env`."""
    words = {_unquote(word) for pattern in (QUOTED, _BARE) for word in set(re.findall(pattern, text))}
    words = {word for word in words if not is_url(word)}
    words |= {part for word in words if ":" in word for part in re.split(r"(?<!\b[A-Za-z]):", word)}
    words |= {word[2:] for word in words if word.startswith(("a/", "b/"))}  # as a diff names a file
    words |= {word[1:] for word in words if word.startswith("@")}  # as curl does
    return words - {""}


def expand_braces(words: Iterable[str]) -> Iterator[str]:
    """Yield each word, or its choices if it has one pair of braces, as in `a.{js,ts}`."""
    for word in words:
        if len(word) <= MAX_PATH_LENGTH and " " not in word and (found := _BRACES.fullmatch(word)):
            yield from (found[1] + choice + found[3] for choice in found[2].split(","))
        else:
            yield word


def _unquote(word: str) -> str:
    word = word.strip("\"'").replace("\\ ", " ")
    return expand_folder_variable(word) if word.startswith(("$", "%")) else word


def is_url(word: str) -> bool:
    """Return whether the word is a web address."""
    return word.startswith(("http://", "https://"))
