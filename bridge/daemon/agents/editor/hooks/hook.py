"""The program that Cursor runs as a hook, with its two ways to the daemon: the control socket and the call log.

It has three roles, each a subcommand:

    hook        reports an event, and at a turn's end waits for a reply
    log-call    writes a tool call to the call log, against which Approve and Reject are checked
    steer       does the same, and denies the calls of a turn that was asked to stop

The last two are no options of `hook`, so that a bridge too old to have them fails, and does not answer in their place.

Cursor waits for every hook, so this imports at the top only what Python has loaded anyway: `socket`, `json`, `pathlib`
and `typing` would each cost more than all the rest. This one file is also copied to remote hosts, so it keeps to
Python 3.8, and what runs there needs only the standard library.
"""

from __future__ import annotations

import _socket
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

REPORT, LOG_CALL, STEER = ROLES = ("hook", "log-call", "steer")
REQUEST = "hook"
STATE_DIR_OPTION = "--state-dir"
# Keys of ours, beside Cursor's, in what the hook and the daemon say to each other. A hook outlives an upgrade.
ASKS_WAIT = "bridge_asks_wait"  # a request with no event, answered with WAIT_SECONDS
WAIT_SECONDS = "bridge_wait_seconds"
WAITING_SINCE = "bridge_waiting_since"  # marks a hook that has lost one daemon and found the next
WAITING_UNTIL = "bridge_waiting_until"
COME_BACK = "bridge_come_back"  # the daemon is stopping, perhaps to restart
BLOCK_PROMPT = "bridge_block_prompt"  # with the sentence that Cursor is to show
TIMEOUT = "bridge_timeout"  # of the hook's entry in `hooks.json`
IS_RELAYED = "bridge_is_relayed"  # from a remote host, so a lost connection says nothing about Cursor

MAX_WAIT_SECONDS = 24 * 3600
CURSOR_DEFAULT_TIMEOUT = 60  # for an entry that names none
FALLBACK_TIMEOUT = 3600  # where the entry cannot be found; no release has installed a shorter one
OVERTIME_SECONDS = 5  # past the deadline, so that it is the daemon that ends a wait
REPORT_SECONDS = 0.5
REPORT_BYTES_A_SECOND = 5_000_000  # for a large event, which gets more time, though less than the hook has
HUNG_SECONDS = 3.0
RESTART_SECONDS = 150  # the service files pause 90 s before a restart
RETRY_SECONDS, LATE_RETRY_SECONDS = 0.5, 5.0  # within that time, and after it
OUTPUT_SECONDS = 0.25  # Cursor can lose the output of a process that exits straight after writing it
KEPT_CHARACTERS = 150_000  # at each end of a text in an oversized event; together over the daemon's limit on a text
SUBAGENT_PREFIX, SDK_PREFIX = "task-", "agent-"  # of a chat's id
BOM = b"\xef\xbb\xbf"
NO_VERDICT = 1  # the exit code with which a permission hook lets Cursor decide
VERDICT_SECONDS = 2.0  # for the daemon to say whether a call is denied
PROCESS_POLL_SECONDS = 0.25
SHELLS = ("sh", "bash", "zsh", "dash", "fish", "cmd", "powershell", "pwsh")
LAUNCHERS = ("python", "cursor-bridge")  # on Windows, each of these starts the next as a process of its own

SOCKET_FILE = "control.sock"
PORT_FILE = "control.port"
STEERING_FILE = "steering.json"  # there only while a turn is asked to stop; an object with a key for each such chat
REQUEST_LIMIT = 16 * 1024 * 1024
ANSWER_LIMIT = 64 * 1024 * 1024

CALLS_FOLDER = "calls"
START_EVENT = "preToolUse"
END_EVENTS = ("postToolUse", "postToolUseFailure")
SHELL_TOOL = "Shell"
HOLD_SECONDS = 4.0  # longer than the companion may take to act, and shorter than the hook's timeout
HOLD_POLL_SECONDS = 0.02
DISK_LAG_SECONDS = 45  # after which Cursor's database shows a call
KEEP_CALLS_SECONDS = 30 * 24 * 3600


# The three roles


def main(role: str, arguments: list[str], is_relayed: bool = False) -> int:
    """Handle the event on stdin in one of ROLES, and return the exit code. That is never 2, which means "deny"."""
    given = arguments[arguments.index(STATE_DIR_OPTION) + 1 :] if STATE_DIR_OPTION in arguments else []
    state_dir = given[0] if given else default_state_dir()
    if role == REPORT:
        _run_reporting_hook(state_dir, is_relayed)
        return 0
    try:
        return _run_tool_hook(state_dir, can_deny=role == STEER)
    except (Exception, KeyboardInterrupt):
        return NO_VERDICT


def main_on_host(role: str, option: str, folder: str) -> int:
    """Run `main` on a remote host, where the relay stands in for the daemon."""
    return main(role, [option, find_host_state_dir(folder)], is_relayed=True)


def _run_reporting_hook(state_dir: str, is_relayed: bool) -> None:
    """Report the event to the daemon, and print valid JSON whatever goes wrong.

    It blocks a prompt only when the daemon answers so, for a reply that has just been pasted into the wrong chat.
    """
    answer, has_news = "{}", False
    try:
        event = _read_event()
        if b'"beforeSubmitPrompt"' in event:
            answer = '{"continue": true}'
        if output := _report(state_dir, event, is_relayed):
            answer, has_news = output, True
    except (Exception, KeyboardInterrupt) as error:
        _write_line(2, f"cursor-bridge hook: the daemon was not reached: {error!r}")  # shown in Cursor's Hooks channel
    _write_line(1, answer)
    if has_news:
        time.sleep(OUTPUT_SECONDS)


def _run_tool_hook(state_dir: str, can_deny: bool) -> int:
    """Log a tool call's start or end, deny the call if its turn is to stop, and return the exit code.

    After `preToolUse`, Cursor blocks the call on exit code 2, or on 0 with anything but a valid verdict. So the only
    way to give no verdict is to fail: this never prints `allow`, and for that event exits with 0 only to deny.
    """
    started_at = time.monotonic()
    event = _parse_object(_read_event())
    try:
        log = log_call(state_dir, event)
        if event["hook_event_name"] in END_EVENTS:
            _write_line(1, "{}")
            return 0
        log.wait_for_press(started_at)
        should_ask = can_deny and _may_be_steered(state_dir, event)
    except OSError:  # on a full disk the daemon cannot write its list either
        should_ask = can_deny
    reason = _ask_denial_reason(state_dir, event) if should_ask else ""
    if not reason:
        return NO_VERDICT
    import json

    # The model is given `user_message` in some versions, and `agent_message` in others.
    _write_line(1, json.dumps({"permission": "deny", "user_message": reason, "agent_message": reason}))
    time.sleep(OUTPUT_SECONDS)
    return 0


def _may_be_steered(state_dir: str, call: dict[str, object]) -> bool:
    """Return whether the daemon's list may hold the call's chat, so that a hung daemon slows no other."""
    try:
        with open(os.path.join(state_dir, STEERING_FILE), "rb") as file:
            listed = file.read()
    except FileNotFoundError:
        return False
    return not listed or call.get("conversation_id") in _parse_object(listed)  # an empty one had no room


def _ask_denial_reason(state_dir: str, call: dict[str, object]) -> str:
    """Ask the daemon why the call is to be denied. Return "" if it is not."""
    if call["hook_event_name"] != "preToolUse":
        return ""
    request = {name: call.get(name) for name in ("hook_event_name", "conversation_id", "generation_id")}
    answer = ask_socket(state_dir, REQUEST, request, VERDICT_SECONDS) or {}
    return str(answer["user_message"]) if answer.get("permission") == "deny" else ""


# Cursor's input and output


def find_chat_id(event: dict[str, object]) -> str | None:
    """Return the id of an event's chat, or None for a subagent and for a run of Cursor's SDK, which is never saved."""
    chat_id = event.get("conversation_id")
    if not chat_id or not isinstance(chat_id, str):
        return None
    if chat_id.startswith((SUBAGENT_PREFIX, SDK_PREFIX)) or event.get("parent_conversation_id"):
        return None
    return chat_id


def _read_event() -> bytes:
    """Read the event's JSON from stdin."""
    event = sys.stdin.buffer.read().lstrip(BOM)
    if sys.platform == "win32" and not event.isascii():
        try:
            _parse_object(event)
        except Exception:  # without `json` loaded, the scanner's errors have no fixed type
            return _keep_ascii_fields(event)
    return event


def _keep_ascii_fields(event: bytes) -> bytes:
    """Return an event with only those fields that have come whole through JSON that PowerShell broke.

    It reads Cursor's UTF-8 in the ANSI code page, which can eat the one ASCII character that follows other text.
    """
    import re

    fields = re.findall(
        rb'"(conversation_id|generation_id|hook_event_name|status|loop_count|composer_mode|cursor_version'
        rb'|parent_conversation_id|tool_use_id|prompt)"\s*:\s*("(?:[^"\\\x80-\xff]|\\[ -~])*"|\d+)',
        event,
    )
    return b"{%b}" % b",".join(b'"%b":%b' % field for field in fields)


class _JsonRules:
    """What the C scanner reads of a `json.JSONDecoder`."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def _parse_object(text: bytes) -> dict[str, object]:
    """Parse an object as `json.loads` does. Importing `json` would double the cost of a hook that every call runs."""
    from _json import make_scanner

    scan = make_scanner(_JsonRules())  # type: ignore[arg-type]
    return dict(scan(text.decode(errors="replace").lstrip(), 0)[0])


def _write_line(descriptor: int, line: str) -> None:
    """Write a line to a file descriptor, whose reader may have gone."""
    try:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(line.encode(errors="replace") + os.linesep.encode())
    except OSError:
        return  # Cursor has gone, so there is nobody to tell


def shrink(event: bytes) -> bytes:
    """Cut down an event that is too big to send: keep the ends of its long texts, and drop its lists and objects."""
    import json

    fields = json.loads(event.decode(errors="replace"))
    kept = {name: value for name, value in fields.items() if not isinstance(value, (list, dict))}
    for name, value in kept.items():
        if isinstance(value, str) and len(value) > 2 * KEPT_CHARACTERS:
            kept[name] = f"{value[:KEPT_CHARACTERS]}\n…\n{value[-KEPT_CHARACTERS:]}"
    return json.dumps(kept).encode()


# Reporting an event, and waiting for a reply


def _report(state_dir: str, event: bytes, is_relayed: bool = False) -> str | None:
    """Pass the event on, and return the output that carries a reply, a note or a block, if one comes.

    An event that is only observed is passed on unparsed and unanswered, so a hung daemon cannot hold it up.
    """
    if len(event) > REQUEST_LIMIT:
        event = shrink(event)
    if b'"postToolUse"' in event:
        log_call(state_dir, _parse_object(event))
    if b'"stop"' in event:
        import json

        stop = json.loads(event.decode(errors="replace"))
        if stop.get("hook_event_name") == "stop":
            if find_chat_id(stop) is None:
                return None  # a script that uses the SDK waits for its hooks
            reply = _wait_for_reply(state_dir, {**stop, TIMEOUT: _read_timeout()}, is_relayed)
            # ASCII only, since PowerShell garbles the rest.
            return json.dumps({"followup_message": reply}) if reply and isinstance(reply, str) else None
    timeout = REPORT_SECONDS + len(event) / REPORT_BYTES_A_SECOND
    deadline = time.time() + timeout
    connection = open_request(state_dir, REQUEST, event, timeout)
    try:
        is_prompt = b'"beforeSubmitPrompt"' in event
        takes_note = is_prompt or b'"postToolUse"' in event
        answer = read_line(connection, deadline) if takes_note else b""
    finally:
        connection.close()
    if b'"additional_context"' not in answer and BLOCK_PROMPT.encode() not in answer:
        return None
    import json

    fields = json.loads(answer)
    if is_prompt and isinstance(fields.get(BLOCK_PROMPT), str):
        return json.dumps({"continue": False, "user_message": fields[BLOCK_PROMPT]})
    note = {"additional_context": str(fields["additional_context"])}
    return json.dumps({"continue": True, **note} if is_prompt else note)


def _read_timeout() -> float:
    """Return the seconds after which Cursor ends this hook. Its entry may be old, or changed by the user."""
    import json

    try:
        with open(os.path.expanduser("~/.cursor/hooks.json"), "rb") as file:
            entries = json.load(file)["hooks"]["stop"]
        commands = ((str(entry.get("command")), entry) for entry in entries)
        ours = [entry for command, entry in commands if STATE_DIR_OPTION in command or command.endswith("bridge hook")]
        return min(float(entry.get("timeout", CURSOR_DEFAULT_TIMEOUT)) for entry in ours)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return FALLBACK_TIMEOUT


def _wait_for_reply(state_dir: str, stop: dict[str, object], is_relayed: bool) -> object:
    """Report a turn's end and wait, through restarts of the daemon, for a reply. Return None if none comes."""
    import signal

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "linux" or not is_relayed:  # elsewhere it takes psutil, which a host need not have
        _exit_with_cursor()
    since, seconds = time.time(), _ask_wait(state_dir)
    if seconds is None and is_relayed and _wait_for_restart(state_dir, since + RESTART_SECONDS):
        # The line was down as the turn ended. That is old news by now, so the hook comes as one that returns.
        seconds = _ask_wait(state_dir)
        stop = {**stop, WAITING_SINCE: since, WAITING_UNTIL: since + MAX_WAIT_SECONDS}
    if seconds is None:
        raise ConnectionError("it is stopped or not answering")
    until = since + min(seconds, MAX_WAIT_SECONDS)
    while True:
        answer = ask_socket(state_dir, REQUEST, stop, until + OVERTIME_SECONDS - time.time())
        if answer is not None and not answer.get(COME_BACK):
            return answer.get("followup_message")
        if not _wait_for_restart(state_dir, until):
            return None
        stop = {**stop, WAITING_SINCE: since, WAITING_UNTIL: until}


def _ask_wait(state_dir: str) -> float | None:
    """Ask the daemon how many seconds a wait may last. Return None if it is down, hung or stopping."""
    answer = ask_socket(state_dir, REQUEST, {ASKS_WAIT: True}, HUNG_SECONDS) or {}
    seconds = answer.get(WAIT_SECONDS)
    return seconds if isinstance(seconds, (int, float)) else None


def _wait_for_restart(state_dir: str, deadline: float) -> bool:
    """Poll until a daemon answers, and return whether one did by `deadline`."""
    lost_at = time.time()
    while time.time() < deadline:
        time.sleep(RETRY_SECONDS if time.time() - lost_at < RESTART_SECONDS else LATE_RETRY_SECONDS)
        if _ask_wait(state_dir) is not None:
            return True
    return False


def _exit_with_cursor() -> None:
    """Start a thread that ends this process when Cursor ends, or it would take a reply that nobody reads.

    All is imported before the thread starts: one that is importing when the hook exits makes that hang.
    """
    import _thread

    # Only on Linux can `poll` tell a reader that has gone from a stream that is half closed.
    wait = _watch_output() if sys.platform == "linux" else _watch_parents()

    def leave() -> None:
        wait()
        os._exit(0)

    _thread.start_new_thread(leave, ())


def _watch_output() -> Callable[[], object]:
    """Return a function that blocks until nobody reads our stdout."""
    import select

    output = select.poll()
    output.register(1, 0)  # an error and a hang-up are reported unasked
    return output.poll


def _watch_parents() -> Callable[[], object]:
    """Return a function that blocks until Cursor, or a process between it and us, has ended.

    All of them are watched, since the shell in between outlives Cursor too.
    """
    import psutil

    from bridge.daemon.agents.editor.installation import is_alive, read_name

    parents, name = [], SHELLS[0]
    for parent in psutil.Process().parents():
        if parent.pid == 1:  # which adopts orphans
            break
        parents.append(parent)
        name = read_name(parent).removesuffix(".exe")
        if name and name not in SHELLS and not name.startswith(LAUNCHERS):
            break
    has_cursor = name not in SHELLS

    def wait() -> None:
        while has_cursor and all(map(is_alive, parents)):
            time.sleep(PROCESS_POLL_SECONDS)

    return wait


# The control socket
#
# A request is the line `<name> <length>` and then that many bytes of JSON. The answer is one line of JSON. The caller
# keeps its end open meanwhile, since closing it cancels the request.
#
# Where a Unix socket cannot be had, the daemon listens on loopback, and an owner-only file holds the port and two
# passwords. The caller says the first and the daemon the second, so a stranger on a stale port is told nothing.


def default_state_dir() -> str:
    """Return what `paths.state_dir()` does, without loading platformdirs."""
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    else:
        usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
        base = os.environ.get("XDG_STATE_HOME", "").strip() or os.path.expanduser(usual)
    return os.path.join(base, "cursor-bridge")


def find_host_state_dir(folder: str) -> str:
    """Return this machine's own subfolder. A cluster's machines share a home folder, and a socket works on only one."""
    from binascii import crc32

    return os.path.join(folder, f"{crc32(os.fsencode(os.uname().nodename)):08x}")


def open_request(state_dir: str, name: str, payload: bytes, timeout: float) -> _socket.socket:
    """Send a request, and return the connection for the caller to close. Raises OSError if no daemon takes it."""
    try:
        with open(os.path.join(state_dir, PORT_FILE), "rb") as file:
            port_and_passwords = file.read().split()
    except FileNotFoundError:
        port_and_passwords = []
    port, our_password, their_password = port_and_passwords if len(port_and_passwords) == 3 else (b"", b"", b"")
    is_loopback = port.isdigit() and int(port) < 65536
    if not is_loopback and not hasattr(_socket, "AF_UNIX"):
        raise ConnectionRefusedError("the daemon is not running")
    connection = _socket.socket(_socket.AF_INET if is_loopback else _socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        if is_loopback:
            connection.connect(("127.0.0.1", int(port)))
            connection.sendall(our_password + b"\n")
            if read_line(connection, time.time() + timeout) != their_password:
                raise ConnectionRefusedError("another program has the daemon's old port")
        else:
            connection.connect(os.path.join(state_dir, SOCKET_FILE))
        connection.settimeout(timeout)
        connection.sendall(b"%b %d\n%b" % (name.encode(), len(payload), payload))
    except BaseException:
        connection.close()
        raise
    return connection


def read_line(connection: _socket.socket, deadline: float) -> bytes:
    """Read one line, or raise OSError if none comes by `deadline`. That is by the wall clock, so that sleep counts."""
    line = bytearray()
    while not line.endswith(b"\n"):
        remaining = deadline - time.time()
        if remaining <= 0:
            raise TimeoutError("the daemon did not answer")
        connection.settimeout(min(remaining, 5))
        try:
            part = connection.recv(65536)
        except _socket.timeout:
            continue
        line += part
        if not part or len(line) > ANSWER_LIMIT:
            raise ConnectionResetError("the daemon went away")
    return bytes(line[:-1])


def ask_socket(state_dir: str, name: str, payload: dict[str, object], timeout: float) -> dict[str, object] | None:
    """Send a request to the control socket, and return the answer, or None if there is none in time."""
    import json

    deadline = time.time() + timeout
    request = json.dumps(payload).encode()
    try:
        connection = open_request(state_dir, name, request, min(timeout, 5))
        try:
            answer = json.loads(read_line(connection, deadline))
        finally:
            connection.close()
    except (OSError, ValueError):
        return None
    return answer if isinstance(answer, dict) else None


# The call log


def make_call_key(call_id: str, command: str | None) -> str:
    """Identify a call in both the hooks and the database: a shell call by its command, any other by its id."""
    return _hash(f"id {call_id}" if command is None else f"shell {command.strip()}")


def _hash(text: str) -> str:
    from _blake2 import blake2s  # `hashlib` would load OpenSSL before every tool call

    return blake2s(text.encode(errors="replace"), digest_size=12).hexdigest()


class CallLog:
    """The tool calls of one chat's current turn, as Cursor's hooks report them.

    Cursor runs `preToolUse` before it asks the user about a call, so this log is never behind Cursor's prompt, as its
    database is. The hooks write it themselves, so it stays complete while the daemon is down. It holds only hashes:

        calls/<chat>.<turn>/<call id>.<key>.open    renamed to ....ended when the call is over
        calls/<chat>.hold                           there while the daemon approves or rejects
    """

    def __init__(self, state_dir: str, chat_id: str) -> None:
        self._state_dir = state_dir
        self._folder = os.path.join(state_dir, CALLS_FOLDER)
        self._chat = _hash(chat_id)
        self._hold_file = os.path.join(self._folder, f"{self._chat}.hold")

    # The hooks' side

    def record_start(self, generation: str, call_id: str, command: str | None) -> None:
        """Log a call as open. If that fails, drop the chat's log, which would pass an older call off as the newest."""
        turn = os.path.join(self._folder, f"{self._chat}.{_hash(generation)}")
        call_id = call_id or os.urandom(8).hex()
        try:
            _make_folder(self._folder)
            is_new_turn = _make_folder(turn)
            _touch(os.path.join(turn, f"{_hash(call_id)}.{make_call_key(call_id, command)}.open"))
        except OSError:
            _remove_folders(self._list_turns())
            raise
        if is_new_turn and generation:
            earlier_turns = [each for each in self._list_turns() if each != turn]
            expired = [each for each in _list_paths(self._folder) if _find_age(each) > KEEP_CALLS_SECONDS]
            _remove_folders(earlier_turns + expired)

    def record_end(self, call_id: str) -> None:
        """Log a call as ended. Some models reuse an id, so each ending gets a name of its own."""
        for turn in self._list_turns():
            for path in _list_paths(turn, prefix=_hash(call_id)):
                if path.endswith(".open"):
                    os.replace(path, f"{path}.{os.urandom(4).hex()}.ended")

    def wait_for_press(self, started_at: float) -> None:
        """Keep a logged call from reaching Cursor's prompt while a press meant for an earlier one is on its way.

        The hook logs and then looks for a hold, and the daemon holds and then reads the log, so one sees the other.
        """
        while _find_age(self._hold_file) < HOLD_SECONDS and time.monotonic() - started_at < HOLD_SECONDS:
            time.sleep(HOLD_POLL_SECONDS)

    # The daemon's side

    def list_calls(self) -> list[tuple[str, bool, float]]:
        """Return the turn's calls, and any recent open call that names no chat, as (key, is open, age in seconds)."""
        unnamed = CallLog(self._state_dir, "")._read()
        return self._read() + [
            (key, is_open, age) for key, is_open, age in unnamed if is_open and age < DISK_LAG_SECONDS
        ]

    def has_unsaved_call(self) -> bool:
        """Whether a call is open that Cursor's database may not show yet."""
        return any(is_open and age < DISK_LAG_SECONDS for _, is_open, age in self.list_calls())

    def hold(self) -> None:
        """Delay the chat's next calls until `release`, or for HOLD_SECONDS at most."""
        _make_folder(self._folder)
        _touch(self._hold_file)

    def release(self) -> None:
        """Let the chat's delayed calls go on."""
        if os.path.exists(self._hold_file):
            os.unlink(self._hold_file)

    def _read(self) -> list[tuple[str, bool, float]]:
        calls = []
        for turn in self._list_turns():
            for path in _list_paths(turn):
                if path.endswith((".open", ".ended")):
                    key = os.path.basename(path).split(".")[1]
                    calls.append((key, path.endswith(".open"), _find_age(path)))
        return calls

    def _list_turns(self) -> list[str]:
        return [path for path in _list_paths(self._folder, prefix=self._chat) if path != self._hold_file]


def log_call(state_dir: str, event: dict[str, object]) -> CallLog:
    """Log the start or end of a call that a hook's event reports, and return the chat's log."""
    log = CallLog(state_dir, str(event.get("conversation_id") or ""))
    call_id = str(event.get("tool_use_id") or "")
    if event["hook_event_name"] == START_EVENT:
        log.record_start(str(event.get("generation_id") or ""), call_id, _find_command(event))
    elif event["hook_event_name"] in END_EVENTS:
        log.record_end(call_id)
    return log


def _find_command(event: dict[str, object]) -> str | None:
    """Return a shell call's command, or None for any other tool."""
    arguments = event.get("tool_input")
    if event.get("tool_name") == SHELL_TOOL and isinstance(arguments, dict):
        return str(arguments.get("command"))
    return None


def _make_folder(path: str) -> bool:
    """Create an owner-only folder, and return whether it is new."""
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        return False
    return True


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    os.utime(path)


def _list_paths(folder: str, prefix: str = "") -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(prefix)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _find_age(path: str) -> float:
    """Return the seconds since a file was written. One that is gone counts as expired."""
    try:
        return time.time() - os.path.getmtime(path)
    except OSError:
        return KEEP_CALLS_SECONDS + 1


def _remove_folders(folders: list[str]) -> None:
    import shutil  # slow to load, and needed only once a turn

    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
