"""Our entries in the user's `~/.cursor/hooks.json`. Everything else in that file is theirs, and is kept."""

import copy
import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bridge import paths
from bridge.editor import call_log, hook, installation
from bridge.errors import BridgeError

# Few, old and only observing: one name that Cursor does not know makes it discard the whole file.
EVENTS: dict[str, dict[str, Any]] = {
    "beforeSubmitPrompt": {"timeout": 5},
    "afterAgentResponse": {"timeout": 5},
    "afterShellExecution": {"timeout": 5},
    # Above an hour, Cursor logs a warning. By default it stops running the hook after five replies in a row.
    "stop": {"timeout": hook.LONGEST_WAIT_SECONDS + 60, "loop_limit": None},
}
# These keep the call log. With steering, the first can also deny a call, and the second gives the agent its note if
# the user leaves in the middle of a turn.
TOOL_EVENTS: dict[str, dict[str, Any]] = {
    event: {"timeout": 5} for event in (call_log.START_EVENT, *call_log.END_EVENTS)
}
TOOL_EVENTS_SINCE = (2, 4)  # the Cursor that brought those names
# These turn every failure into exit code 1, since 2 would deny the call. Cursor appends the event to the command as a
# here-document, so on Unix it has to stay one simple command.
GUARD = """/bin/sh -c '"$0" "$@" || exit 1'"""
WINDOWS_GUARD = "; if ($LASTEXITCODE -ne 0) { exit 1 }"
FIX_IT = " Fix that, then run this again."
# Exactly a command that this module writes, from any install; a user's pipeline that merely calls us is theirs.
_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s'";&|<>])+"""
_COMMAND = re.compile(
    rf"(?:& |{re.escape(GUARD)} )?(?P<program>{_WORD})"
    r"(?:(?P<module> -P -m bridge(?: hook|\.editor\.(?:steer|witness)))| hook)"
    rf"(?: {hook.STATE_DIR_OPTION} (?P<folder>{_WORD}))?(?:{re.escape(WINDOWS_GUARD)})?"
)


def hooks_file() -> Path:
    return Path.home() / ".cursor" / "hooks.json"


def hook_command() -> str:
    """Absolute throughout, since Cursor has neither the shell's PATH nor its XDG variables."""
    script = Path(sysconfig.get_path("scripts")) / ("cursor-bridge.exe" if sys.platform == "win32" else "cursor-bridge")
    program = _quote(str(script)) if script.is_file() else f"{_quote(sys.executable)} -P -m bridge"
    command = f"{program} hook {hook.STATE_DIR_OPTION} {_quote(str(paths.state_dir()))}"
    return f"& {command}" if sys.platform == "win32" else command


def steering_command() -> str:
    return _guard_module("steer")


def _guard_module(module: str) -> str:
    """Return the command for a permission hook, which exits with 1 however it fails."""
    state_dir = _quote(str(paths.state_dir()))
    command = f"{_quote(sys.executable)} -P -m bridge.editor.{module} {hook.STATE_DIR_OPTION} {state_dir}"
    return f"& {command}{WINDOWS_GUARD}" if sys.platform == "win32" else f"{GUARD} {command}"


def _spell_command(role: str) -> str:
    return hook_command() if role == "hook" else _guard_module(role)


def list_entries(steering: bool, spell_command: Callable[[str], str] = _spell_command) -> dict[str, dict[str, Any]]:
    """Return our entry for each event. `spell_command` gives the command for `hook`, `witness` or `steer`."""
    roles = dict.fromkeys(EVENTS, "hook")
    if steering or _knows_tool_events():
        roles |= dict.fromkeys(TOOL_EVENTS, "witness")
    if steering:
        roles |= {"preToolUse": "steer", "postToolUse": "hook"}
    options = EVENTS | TOOL_EVENTS
    return {event: {"command": spell_command(role), **options[event]} for event, role in roles.items()}


def install_hooks(steering: bool | None = None) -> str:
    """Add our entries, or bring them up to date, and say what was done. With None, steering stays as it is."""
    path = hooks_file()
    text, before = _read(path)
    if steering:
        require_steering()
    if steering is None:
        steering = _has_steering(before.get("hooks", {}))
    after = merge_entries(before, list_entries(steering), _is_ours)
    if after == before:
        return f"The hooks are already in {path}."
    _write(path, after, like=text)
    what = "the hooks, with steering," if steering else "the hooks"
    return f"Installed {what} in {path}. Cursor picks them up by itself; if it does not, restart it."


def require_steering() -> None:
    if not _knows_tool_events():
        version = installation.read_version()
        raise BridgeError(f"Cursor {version} is too old for steering, so nothing was changed. Update Cursor first.")


def _knows_tool_events() -> bool:
    found = re.match(r"(\d+)\.(\d+)", installation.read_version() or "")
    return found is None or (int(found[1]), int(found[2])) >= TOOL_EVENTS_SINCE


def _has_steering(events: dict[str, list[Any]]) -> bool:
    return any(map(_is_steering, events.get("preToolUse", [])))


def _is_steering(entry: object) -> bool:
    found = _parse(entry)
    return found is not None and (found["module"] or "").endswith(".steer")


def uninstall_hooks() -> str:
    path = hooks_file()
    text, config = _read(path)
    if (after := merge_entries(config, {}, _is_ours)) == config:
        return f"There are no hooks of ours in {path}."
    _write(path, after, like=text)
    shutil.rmtree(paths.state_dir() / call_log.FOLDER, ignore_errors=True)
    return f"Removed our hooks from {path}."


def hooks_installed(steering: bool = False) -> bool:
    """Whether every event that replies need has an entry of ours that can run, and that calls this daemon's socket."""
    events = _read_working_entries()
    return all(events.get(event) for event in EVENTS) and (not steering or _has_steering(events))


def has_witness() -> bool:
    """Whether each tool call is logged before Cursor asks about it. The steering hook does that too."""
    return bool(_read_working_entries().get(call_log.START_EVENT))


def _read_working_entries() -> dict[str, list[Any]]:
    try:
        events = _read(hooks_file())[1].get("hooks", {})
    except BridgeError:
        return {}
    return {event: list(filter(_is_working, entries)) for event, entries in events.items()}


def find_hooks_fault() -> str | None:
    """How the installed hooks fall short of those that `install_hooks` would write."""
    try:
        events = _read(hooks_file())[1].get("hooks", {})
    except BridgeError as error:
        return f"The hooks cannot be checked. {error}"
    wanted = list_entries(_has_steering(events))
    ours = {event: list(filter(_is_ours, events.get(event, []))) for event in wanted}
    entries = [entry for found in ours.values() for entry in found]
    if not entries:
        return "The hooks are not installed, so a reply cannot use them to get past a locked screen."
    if not all(map(_is_working, entries)):
        return "The hooks call a program that is gone, or another state folder."
    outdated = {event for event in wanted if not any(has_options(entry, wanted[event]) for entry in ours[event])}
    if outdated & EVENTS.keys():
        return "The hooks are older than this version of the bridge, so chats may go out of reach sooner."
    if outdated:
        return "The hooks are older than this version of the bridge, so Approve may need the desk."
    if any(_find_folder(entry) != _find_folder(wanted[event]) for event, found in ours.items() for entry in found):
        return "The hooks run another copy of the bridge, which may be older."
    return None


def has_options(entry: dict[str, Any], options: dict[str, Any]) -> bool:
    """A longer timeout is the user's own choice."""
    timeout = entry.get("timeout")
    is_long_enough = isinstance(timeout, int | float) and timeout >= options["timeout"]
    return is_long_enough and (options | {"timeout": timeout, "command": entry["command"]}).items() <= entry.items()


def _find_folder(entry: dict[str, Any]) -> Path:
    """Of its program. An environment's Python is a link to one that others share."""
    found = _COMMAND.fullmatch(entry["command"])
    program = Path(_unquote(found["program"]) if found else entry["command"])
    return program.parent.resolve() if found and found["module"] else program.resolve().parent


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


def _parse(entry: object) -> re.Match[str] | None:
    command = entry.get("command") if isinstance(entry, dict) else None
    found = _COMMAND.fullmatch(command) if isinstance(command, str) else None
    if found and (found["module"] or re.search(r"(^|[/\\])cursor-bridge(\.exe)?$", _unquote(found["program"]))):
        return found
    return None


def _is_ours(entry: object) -> bool:
    return _parse(entry) is not None


def _is_working(entry: object) -> bool:
    found = _parse(entry)
    if not found or not os.path.isfile(_unquote(found["program"])):
        return False
    return not found["folder"] or Path(_unquote(found["folder"])) == paths.state_dir()


def merge_entries(
    before: dict[str, Any], wanted: dict[str, dict[str, Any]], is_ours: Callable[[object], bool]
) -> dict[str, Any]:
    """A copy in which `wanted` are our only entries, each in the place that ours had."""
    after = copy.deepcopy(before if "version" in before or not wanted else {"version": 1, **before})
    events = after.setdefault("hooks", {}) if wanted else after.get("hooks", {})
    for event in dict.fromkeys([*events, *wanted]):
        entries = events.get(event, [])
        place = next((n for n, entry in enumerate(entries) if is_ours(entry)), len(entries))
        events[event] = [entry for entry in entries if not is_ours(entry)]
        if event in wanted:
            events[event].insert(place, wanted[event])
        elif entries and not events[event]:
            del events[event]
    return after


def _leave_untouched(path: Path | str, problem: str) -> BridgeError:
    return BridgeError(f"{path} was left as it is: {problem}.{FIX_IT}")


def _read(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        return parse_hooks(path.read_bytes(), path)
    except FileNotFoundError:
        return "", {}
    except OSError as error:
        raise _leave_untouched(path, f"it cannot be read ({error.strerror})") from error


def parse_hooks(content: bytes, path: Path | str) -> tuple[str, dict[str, Any]]:
    def untouched(problem: str) -> BridgeError:
        return _leave_untouched(path, problem)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key in counts if counts[key] > 1]:  # writing it back would lose one of them
            raise untouched(f"the key “{repeated[0]}” appears twice in one object")
        return dict(pairs)

    try:
        text = content.decode("utf-8-sig")
        config = json.loads(text, object_pairs_hook=without_repeats) if text.strip() else {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise untouched(f"line {line} is not UTF-8") from error
    except json.JSONDecodeError as error:
        raise untouched(f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg})") from error
    if not isinstance(config, dict) or not isinstance(config.get("hooks", {}), dict):
        raise untouched('it should have the shape {"version": 1, "hooks": {...}}')
    for event, entries in config.get("hooks", {}).items():
        if not isinstance(entries, list):
            raise untouched(f"“{event}” should be a list of entries")
    return text, config


def encode_hooks(config: dict[str, Any], like: str) -> bytes:
    """With the indentation and line ends of `like`."""
    indent = re.search(r"^[ \t]+(?=\S)", like, re.MULTILINE)
    text = json.dumps(config, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n" if "\r\n" in like else "\n").encode(errors="backslashreplace")


def _write(path: Path, config: dict[str, Any], like: str) -> None:
    """Keeps the file's mode, and a symlink to it."""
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
