"""Manages our entries in the user's `~/.cursor/hooks.json`. Everything else in that file is theirs, and is kept."""

import copy
import json
import logging
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge.base import paths
from bridge.daemon.agents.editor import installation
from bridge.daemon.agents.editor.hooks import hook
from bridge.errors import BridgeError

log = logging.getLogger(__name__)

# Few, old and only observing: one name that Cursor does not know makes it discard the whole file.
EVENTS: dict[str, dict[str, Any]] = {
    "beforeSubmitPrompt": {"timeout": 5},
    "afterAgentResponse": {"timeout": 5},
    "afterShellExecution": {"timeout": 5},
    # Above an hour, Cursor logs a warning. By default it stops running the hook after five replies in a row.
    "stop": {"timeout": hook.MAX_WAIT_SECONDS + 60, "loop_limit": None},
}
# These keep the call log. With steering, the first can also deny a call, and the second gives the agent its note if
# the user leaves in the middle of a turn.
TOOL_EVENTS: dict[str, dict[str, Any]] = {event: {"timeout": 5} for event in (hook.START_EVENT, *hook.END_EVENTS)}
TOOL_EVENTS_SINCE = (2, 4)  # the Cursor that brought those names
# These turn every failure into exit code 1, since 2 would deny the call. Cursor appends the event to the command as a
# here-document, so on Unix it has to stay one simple command.
GUARD = """/bin/sh -c '"$0" "$@" || exit 1'"""
WINDOWS_GUARD = "; if ($LASTEXITCODE -ne 0) { exit 1 }"
OLD_ROLES = {"witness": hook.LOG_CALL}
OLD_STOP_TIMEOUT = 3600  # which the first release wrote
# In the state folder, once the entries have been this release's. What they lack from then on, the user has removed.
UPGRADED_FILE = "hooks.upgraded"
FIX_IT = " Fix that, then run this again."
# Exactly a command that this module writes, from any install; a user's pipeline that merely calls us is theirs.
_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'";&|<>])+"""
_OUR_COMMAND = re.compile(
    rf"(?:& |{re.escape(GUARD)} )?(?P<program>{_WORD})"
    r"(?:(?P<module> -P -m bridge)(?: (?P<role>hook|log-call|steer)|[.]editor[.](?P<old_module>steer|witness))| hook)"
    rf"(?: {hook.STATE_DIR_OPTION} (?P<folder>{_WORD}))?(?:{re.escape(WINDOWS_GUARD)})?"
)


@dataclass(frozen=True, slots=True)
class _Command:
    """The parts of the command in one of our entries."""

    role: str  # one of `hook.ROLES`
    program: Path
    is_python: bool  # and not the `cursor-bridge` script
    names_old_module: bool  # which is gone, so it fails with 1, and Cursor lets the call go ahead
    calls_this_daemon: bool

    @property
    def is_working(self) -> bool:
        """Whether it can run, and calls this daemon."""
        return self.calls_this_daemon and not self.names_old_module and os.path.isfile(self.program)

    @property
    def program_folder(self) -> Path:
        """The folder of its program. An environment's Python is a shared link, so that is not followed."""
        return self.program.parent.resolve() if self.is_python else self.program.resolve().parent


def hooks_file() -> Path:
    """Return the path of the user's hooks.json."""
    return Path.home() / ".cursor" / "hooks.json"


def hook_command(role: str = hook.REPORT) -> str:
    """Return the shell command for one of `hook.ROLES`. That of a tool hook exits with 1 however it fails.

    Its paths are absolute, since Cursor has neither the shell's PATH nor its XDG variables.
    """
    is_windows, is_guarded = sys.platform == "win32", role != hook.REPORT
    script = Path(sysconfig.get_path("scripts")) / ("cursor-bridge.exe" if is_windows else "cursor-bridge")
    program = _quote(str(script)) if script.is_file() and not is_guarded else f"{_quote(sys.executable)} -P -m bridge"
    command = f"{program} {role} {hook.STATE_DIR_OPTION} {_quote(str(paths.state_dir()))}"
    if is_guarded:
        command = command + WINDOWS_GUARD if is_windows else f"{GUARD} {command}"
    return f"& {command}" if is_windows else command


def list_entries(steering: bool, format_command: Callable[[str], str] = hook_command) -> dict[str, dict[str, Any]]:
    """Return our entry for each event. `format_command` gives the command for a role."""
    roles = dict.fromkeys(EVENTS, hook.REPORT)
    if steering or _knows_tool_events():
        roles |= dict.fromkeys(TOOL_EVENTS, hook.LOG_CALL)
    if steering:
        roles |= {"preToolUse": hook.STEER, "postToolUse": hook.REPORT}
    options = EVENTS | TOOL_EVENTS
    return {event: {"command": format_command(role), **options[event]} for event, role in roles.items()}


def install_hooks(steering: bool | None = None) -> str:
    """Add our entries, or bring them up to date, and say what was done. With None, steering stays as it is."""
    path = hooks_file()
    text, before = _read_hooks_file(path)
    if steering:
        require_steering()
    if steering is None:
        steering = _has_steering(before.get("hooks", {}))
    after = merge_entries(before, list_entries(steering), _find_role)
    if after == before:
        _mark_upgraded()
        return f"The hooks are already in {path}."
    _write_hooks_file(path, after, like=text)
    _mark_upgraded()
    what = "the hooks, with steering," if steering else "the hooks"
    return f"Installed {what} in {path}. Cursor picks them up by itself; if it does not, restart it."


def uninstall_hooks() -> str:
    """Remove our entries and the call log, and say what was done."""
    path = hooks_file()
    text, config = _read_hooks_file(path)
    if (after := merge_entries(config, {}, _find_role)) == config:
        return f"There are no hooks of ours in {path}."
    _write_hooks_file(path, after, like=text)
    shutil.rmtree(paths.state_dir() / hook.CALLS_FOLDER, ignore_errors=True)
    return f"Removed our hooks from {path}."


def upgrade_hooks() -> None:
    """Bring the entries that an earlier release of this install wrote up to date. A failure is only logged.

    Entries of another copy of the bridge, or for another state folder, are left to it.
    """
    path = hooks_file()
    try:
        text, before = _read_hooks_file(path)
        ours = _list_commands(*before.get("hooks", {}).values())
        if not (ours and all(command.calls_this_daemon for command in ours) and _is_this_copy(ours)):
            return
        if (paths.state_dir() / UPGRADED_FILE).exists() and not any(command.names_old_module for command in ours):
            return
        after = upgrade_entries(before, _find_role, hook_command)
        if after != before:
            _write_hooks_file(path, after, like=text)
            # The old entries have logged no call since the upgrade, so an old call could pass for the newest.
            shutil.rmtree(paths.state_dir() / hook.CALLS_FOLDER, ignore_errors=True)
            log.info("Brought the hooks in %s up to date.", path)
        _mark_upgraded()
    except BridgeError as error:
        log.warning("The hooks were not brought up to date. %s", str(error).removesuffix(FIX_IT))


def _mark_upgraded() -> None:
    with suppress(BridgeError, OSError):  # the next start then only looks again
        (paths.private_dir(paths.state_dir()) / UPGRADED_FILE).touch(0o600)


def require_steering() -> None:
    """Raise BridgeError if the installed Cursor is too old for steering."""
    if not _knows_tool_events():
        version = installation.read_cursor_version()
        raise BridgeError(f"Cursor {version} is too old for steering, so nothing was changed. Update Cursor first.")


def _knows_tool_events() -> bool:
    """Return whether Cursor has the tool hooks. One whose version is unknown is taken to."""
    found = re.match(r"(\d+)\.(\d+)", installation.read_cursor_version() or "")
    return found is None or (int(found[1]), int(found[2])) >= TOOL_EVENTS_SINCE


def hooks_installed(steering: bool = False) -> bool:
    """Return whether every event that replies need has an entry of ours that can run, and calls this daemon."""
    roles = _read_working_roles()
    return all(map(roles.get, EVENTS)) and (not steering or hook.STEER in roles.get(hook.START_EVENT, ()))


def has_tool_hooks() -> bool:
    """Return whether each tool call is logged before Cursor asks about it. The steering hook does that too."""
    return bool(_read_working_roles().get(hook.START_EVENT))


def _read_working_roles() -> dict[str, list[str]]:
    """Return, for each event, the roles of our entries that work."""
    try:
        events = _read_hooks_file(hooks_file())[1].get("hooks", {})
    except BridgeError:
        return {}
    return {event: [each.role for each in _list_commands(events[event]) if each.is_working] for event in events}


def find_hooks_fault() -> str | None:
    """Say how the installed hooks fall short of those that `install_hooks` would write, or return None."""
    try:
        events = _read_hooks_file(hooks_file())[1].get("hooks", {})
    except BridgeError as error:
        return f"The hooks cannot be checked. {error}"
    wanted = list_entries(_has_steering(events))
    ours = {event: list(filter(_find_role, events.get(event, []))) for event in wanted}
    commands = _list_commands(*ours.values())
    if not commands:
        return "The hooks are not installed, so a reply cannot use them to get past a locked screen."
    if any(command.names_old_module for command in commands):
        return "The tool hooks are from an earlier version of the bridge and do not run, so Approve needs the desk."
    if not all(command.is_working for command in commands):
        return "The hooks call a program that is gone, or another state folder."
    outdated = {event for event in wanted if not any(has_options(entry, wanted[event]) for entry in ours[event])}
    if outdated & EVENTS.keys():
        return "The hooks are older than this version of the bridge, so chats may go out of reach sooner."
    if outdated:
        return "The hooks are older than this version of the bridge, so Approve may need the desk."
    if not _is_this_copy(commands):
        return "The hooks run another copy of the bridge, which may be older."
    return None


def has_options(entry: dict[str, Any], options: dict[str, Any]) -> bool:
    """Return whether an entry has the wanted options. A longer timeout is the user's own choice, and passes."""
    timeout = entry.get("timeout")
    is_long_enough = isinstance(timeout, int | float) and timeout >= options["timeout"]
    return is_long_enough and (options | {"timeout": timeout, "command": entry["command"]}).items() <= entry.items()


def merge_entries(
    before: dict[str, Any], wanted: dict[str, dict[str, Any]], find_role: Callable[[object], str | None]
) -> dict[str, Any]:
    """Return a copy of a hooks.json in which `wanted` are our only entries, each in the place that ours had.

    `find_role` gives None for an entry that is not ours.
    """
    after = copy.deepcopy(before)
    if wanted and "version" not in after:
        after = {"version": 1, **after}
    events = after.setdefault("hooks", {}) if wanted else after.get("hooks", {})
    for event in dict.fromkeys([*events, *wanted]):
        entries = events.get(event, [])
        place = next((n for n, entry in enumerate(entries) if find_role(entry)), len(entries))
        events[event] = [entry for entry in entries if not find_role(entry)]
        if event in wanted:
            events[event].insert(place, wanted[event])
        elif entries and not events[event]:
            del events[event]
    return after


def upgrade_entries(
    before: dict[str, Any], find_role: Callable[[object], str | None], format_command: Callable[[str], str]
) -> dict[str, Any]:
    """Return a copy of a hooks.json in which our entries have today's commands, and keep their options.

    `find_role` gives None for an entry that is not ours. Missing tool hooks are added, if Cursor surely knows them.
    """
    after = copy.deepcopy(before)
    events, installed = after["hooks"], set()
    for event, entries in events.items():
        for entry in entries:
            if role := find_role(entry):
                installed.add(event)
                entry["command"] = format_command(role)
                if event == "stop" and entry.get("timeout") == OLD_STOP_TIMEOUT:
                    entry["timeout"] = EVENTS["stop"]["timeout"]
    if installed & TOOL_EVENTS.keys() or (installation.read_cursor_version() and _knows_tool_events()):
        for event, options in TOOL_EVENTS.items():
            if event not in installed:
                events.setdefault(event, []).append({"command": format_command(hook.LOG_CALL), **options})
    return after


def _has_steering(events: dict[str, list[Any]]) -> bool:
    return hook.STEER in map(_find_role, events.get("preToolUse", []))


def _find_role(entry: object) -> str | None:
    """Return which of `hook.ROLES` an entry runs, or None if it is not ours."""
    command = _parse_entry(entry)
    return command.role if command else None


def _parse_entry(entry: object) -> _Command | None:
    """Return the parts of an entry's command, or None if it is not ours."""
    command = entry.get("command") if isinstance(entry, dict) else None
    found = _OUR_COMMAND.fullmatch(command) if isinstance(command, str) else None
    if found is None:
        return None
    program = _unquote(found["program"])
    if not (found["module"] or re.search(r"(^|[/\\])cursor-bridge(\.exe)?$", program)):
        return None
    role = found["role"] or found["old_module"] or hook.REPORT
    return _Command(
        role=OLD_ROLES.get(role, role),
        program=Path(program),
        is_python=bool(found["module"]),
        names_old_module=bool(found["old_module"]),
        calls_this_daemon=not found["folder"] or Path(_unquote(found["folder"])) == paths.state_dir(),
    )


def _list_commands(*entry_lists: Iterable[object]) -> list[_Command]:
    """Return the commands of those entries that are ours."""
    return [command for entries in entry_lists for command in map(_parse_entry, entries) if command]


def _is_this_copy(commands: list[_Command]) -> bool:
    """Return whether the commands all run this copy of the bridge."""
    own_folders = {command.program_folder for command in _list_commands([{"command": hook_command()}])}
    return all(command.program_folder in own_folders for command in commands)


def _quote(word: str) -> str:
    if sys.platform == "win32":  # PowerShell, to which curly quotes are quotes too
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    return shlex.quote(word)


def _unquote(word: str) -> str:
    if sys.platform == "win32":
        return re.sub(r"(['‘’‚‛])\1", r"\1", word[1:-1]) if word[0] in "'\"" else word
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word


# Reading and writing the file


def _leave_untouched(path: Path | str, problem: str) -> BridgeError:
    """Make the error for a hooks.json that cannot be changed safely."""
    return BridgeError(f"{path} was left as it is: {problem}.{FIX_IT}")


def _read_hooks_file(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        return parse_hooks(path.read_bytes(), path)
    except FileNotFoundError:
        return "", {}
    except OSError as error:
        raise _leave_untouched(path, f"it cannot be read ({error.strerror})") from error


def parse_hooks(content: bytes, path: Path | str) -> tuple[str, dict[str, Any]]:
    """Return a hooks.json's text and its content. Raises BridgeError if it could not be written back safely."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key in counts if counts[key] > 1]:  # writing it back would lose one of them
            raise _leave_untouched(path, f"the key “{repeated[0]}” appears twice in one object")
        return dict(pairs)

    try:
        text = content.decode("utf-8-sig")
        config = json.loads(text, object_pairs_hook=without_repeats) if text.strip() else {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _leave_untouched(path, f"line {line} is not UTF-8") from error
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg})"
        raise _leave_untouched(path, problem) from error
    if not isinstance(config, dict) or not isinstance(config.get("hooks", {}), dict):
        raise _leave_untouched(path, 'it should have the shape {"version": 1, "hooks": {...}}')
    for event, entries in config.get("hooks", {}).items():
        if not isinstance(entries, list):
            raise _leave_untouched(path, f"“{event}” should be a list of entries")
    return text, config


def encode_hooks(config: dict[str, Any], like: str) -> bytes:
    """Encode a hooks.json with the indentation and line ends of the text `like`."""
    indent = re.search(r"^[ \t]+(?=\S)", like, re.MULTILINE)
    text = json.dumps(config, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n" if "\r\n" in like else "\n").encode(errors="backslashreplace")


def _write_hooks_file(path: Path, config: dict[str, Any], like: str) -> None:
    """Replace hooks.json, keeping its mode and any symlink to it."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = target.stat().st_mode if target.exists() else 0o600
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(0, "it is read-only")
        with paths.atomic_file(target) as file:
            file.write(encode_hooks(config, like))
        target.chmod(mode)
    except OSError as error:
        raise BridgeError(f"Cannot write {target}: {error.strerror}. Make it writable, then run this again.") from error
