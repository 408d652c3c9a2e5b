"""The one message that shows a channel's agents and whose channel it is, and the short forms that list chats."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import clip, escape
from bridge.daemon.mirror.posts import shown
from bridge.daemon.mirror.progress import ICONS
from bridge.daemon.protocols import Phase
from bridge.daemon.wording import counted, place_name

MARK = "-# cursor-bridge overview"  # its last line, by which it is found again
NO_AGENTS = "No agent is at work. `/new` starts one, and `/chats` lists the rest."
TROUBLE = "⚠️ Chats are not being mirrored properly, so this list may be wrong. `/status` says why."
MAX_AGENT_LENGTH = 12  # of the room that it shares with the project, so that a full overview fits one message
MAX_LATE_ENDINGS = 20  # that a summary lists
HIDDEN_AGENTS = "🔒 Strangers can read this channel, so no chat is shown here. `/status` says how to mend that."

# The posts of ours in a forum that are no chat's thread.
OVERVIEW_POST, NOTICE_POST, SUMMARY_POST = POST_NAMES = "Overview", "cursor-bridge needs you", "While you were away"

# How long a machine keeps its channel from another that waits for it.
KEPT_WHILE_SILENT_SECONDS = 3 * 24 * 3600  # a laptop sleeps through a weekend
KEPT_WHILE_STOPPED_SECONDS = 600  # a restart or an upgrade

_STOPPED_ICON = "🔴"
_MACHINE_NAME = re.compile(r"[^*\n]*\*\*(.*)\*\* was (?:online|stopped) ")
_MACHINE_IDS = re.compile(r"`([0-9a-f]+)\.([0-9a-f]+)`$")

# With the most that each lists, so that the whole fits one message.
_SECTIONS: tuple[tuple[str, tuple[Phase, ...], int], ...] = (
    ("Waiting for you", ("waiting", "stalled"), 8),
    ("Running", ("running",), 8),
    ("Done", ("finished", "stopped", "failed"), 5),
)


@dataclass(frozen=True, slots=True)
class Signature:
    """Who wrote an overview. One from before overviews were signed has only the name."""

    name: str  # the machine's, as Markdown
    machine_id: str = ""
    started_at: int = 0  # the daemon's process, in milliseconds, which tells two copies of one home folder apart

    @property
    def text(self) -> str:
        """The ids as they are written in the overview."""
        return f"`{self.machine_id}.{self.started_at:x}`"


def make_signature(machine: str, machine_id: str, started_at: float) -> Signature:
    """Build this daemon's signature from its machine's name and id, and its start time."""
    return Signature(escape(shown(machine, 40)), machine_id, int(started_at * 1000))


def read_signature(text: str) -> Signature | None:
    """Parse the signature in an overview's text, or return None if it has none."""
    heading, _, rest = text.partition("\n")
    name, ids = _MACHINE_NAME.match(heading), _MACHINE_IDS.search(rest.partition("\n")[0])
    if name is None:
        return None
    return Signature(name[1], ids[1], int(ids[2], 16)) if ids else Signature(name[1])


def is_other_machine(holder: Signature, own: Signature, has_signed: bool, is_remembered: bool) -> bool:
    """Return whether another bridge wrote an overview.

    `has_signed`: this process has written it before. `is_remembered`: this store has, perhaps under another host name.
    """
    if not holder.machine_id:
        return holder.name != own.name and (has_signed or not is_remembered)
    if holder.machine_id != own.machine_id:
        return True
    return has_signed and holder.started_at > own.started_at


def has_lapsed(text: str, silence: float, is_starting: bool) -> bool:
    """Return whether another machine's overview, last written `silence` seconds ago, leaves its channel free."""
    if text.startswith(_STOPPED_ICON):
        return is_starting or silence > KEPT_WHILE_STOPPED_SECONDS
    return silence > KEPT_WHILE_SILENT_SECONDS


def thread_lines(bindings: Sequence[Binding], limit: int) -> list[str]:
    """Return a line for each of the first `limit` threads, and one that counts the rest."""
    lines = [_thread_line(binding) for binding in bindings[:limit]]
    if len(bindings) > limit:
        lines.append(f"-# and {len(bindings) - limit} more")
    return lines


def _thread_line(binding: Binding) -> str:
    phase = binding.mirror.phase
    agent = f" · {clip(escape(binding.agent), MAX_AGENT_LENGTH)}" if binding.agent else ""
    project = clip(escape(shown(place_name(binding), 32)), 34 - len(agent)) + agent
    unusual = f" · {phase}" if phase in ("stalled", "stopped", "failed") else ""
    if binding.mirror.ends_by_asking:
        phase, unusual = "waiting", " · asks you something"
    return f"{ICONS[phase] if phase else '💬'} <#{binding.thread_id}> · {project}{unusual}"


def _find_listed_phase(binding: Binding) -> Phase | None:
    """Return the phase to list a chat under. One that ends by asking waits until its thread is closed."""
    return "waiting" if binding.mirror.ends_by_asking and not binding.state.closed_by else binding.mirror.phase


def agents_text(bindings: Iterable[Binding], has_trouble: bool) -> str:
    """List the threads by what their agents are doing. A closed one is listed only while its agent runs or waits."""
    listed = [binding for binding in bindings if binding.thread_id and not binding.is_chat_archived]
    lines = []
    for heading, phases, limit in _SECTIONS:
        group = [binding for binding in listed if _find_listed_phase(binding) in phases]
        if "finished" in phases:
            group = [binding for binding in group if not binding.state.closed_by]
            group.sort(key=lambda binding: -binding.posted_up_to)
        else:
            # An order that posts do not disturb, in which old questions crowd out no agent that is held up.
            group.sort(key=lambda binding: (binding.mirror.ends_by_asking, -(binding.thread_id or 0)))
        if group:
            lines += [f"**{heading}**", *thread_lines(group, limit)]
    text = "\n".join(lines) or NO_AGENTS
    return f"{TROUBLE}\n{text}" if has_trouble else text


def late_endings_text(bindings: Sequence[Binding]) -> str:
    """Return the summary of the chats that ended while the bridge could not post."""
    heading = f"📬 {counted(len(bindings), 'chat')} ended while the bridge was off or out of reach."
    return "\n".join([heading, *thread_lines(bindings, MAX_LATE_ENDINGS)])


def online_text(signature: Signature, agents: str, now: float, due: float) -> str:
    """Return the overview of a running bridge, whose next check-in is at `due`.

    It stays true when a crash or sleep has left it standing, since Discord keeps a relative time current.
    """
    return (
        f"🖥️ **{signature.name}** was online <t:{int(now)}:R>\n"
        f"-# Next check-in by <t:{int(due)}:t> (<t:{int(due)}:R>). If that is past, it is asleep or offline. "
        f"{signature.text}\n"
        f"{agents}\n{MARK}"
    )


def stopped_text(signature: Signature, agents: str, now: float) -> str:
    """Return the overview that a bridge leaves when it is stopped."""
    return (
        f"{_STOPPED_ICON} The bridge on **{signature.name}** was stopped <t:{int(now)}:R>\n"
        f"-# Replies wait until it is back, and commands do not work. This is how things stood. {signature.text}\n"
        f"{agents}\n{MARK}"
    )
