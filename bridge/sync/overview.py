"""The one message that shows a channel's agents and whose channel it is, and the short forms that list chats."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bridge.sync.binding import Binding
from bridge.sync.markdown import clip, escape
from bridge.sync.posts import shown
from bridge.sync.progress import ICONS
from bridge.sync.turn import Phase
from bridge.sync.wording import counted, place_name

MARK = "-# cursor-bridge overview"  # its last line, by which it is found again
NO_AGENTS = "No agent is at work. `/new` starts one, and `/chats` lists the rest."
TROUBLE = "⚠️ Chats are not being mirrored properly, so this list may be wrong. `/status` says why."
MOST_LATE_ENDINGS = 20  # that a summary lists
HIDDEN_AGENTS = "🔒 Strangers can read this channel, so no chat is shown here. `/status` says how to mend that."

# The posts of ours in a forum that are no chat's thread.
OVERVIEW_POST, NOTICE_POST, SUMMARY_POST = POST_NAMES = "Overview", "cursor-bridge needs you", "While you were away"

# How long a machine keeps its channel from another that waits for it.
KEPT_WHILE_SILENT_SECONDS = 3 * 24 * 3600  # a laptop sleeps through a weekend
KEPT_WHILE_STOPPED_SECONDS = 600  # a restart or an upgrade

_STOPPED = "🔴"
_NAME = re.compile(r"[^*\n]*\*\*(.*)\*\* was (?:online|stopped) ")
_IDS = re.compile(r"`([0-9a-f]+)\.([0-9a-f]+)`$")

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
        return f"`{self.machine_id}.{self.started_at:x}`"


def make_signature(machine: str, machine_id: str, started_at: float) -> Signature:
    return Signature(escape(shown(machine, 40)), machine_id, int(started_at * 1000))


def read_signature(text: str) -> Signature | None:
    heading, _, rest = text.partition("\n")
    name, ids = _NAME.match(heading), _IDS.search(rest.partition("\n")[0])
    if name is None:
        return None
    return Signature(name[1], ids[1], int(ids[2], 16)) if ids else Signature(name[1])


def is_rival(holder: Signature, own: Signature, has_signed: bool, is_remembered: bool) -> bool:
    """Return whether another bridge wrote an overview.

    `has_signed`: this process has written it before. `is_remembered`: this store has, perhaps under another host name.
    """
    if not holder.machine_id:
        return holder.name != own.name and (has_signed or not is_remembered)
    if holder.machine_id != own.machine_id:
        return True
    return has_signed and holder.started_at > own.started_at


def has_lapsed(text: str, silence: float, is_starting: bool) -> bool:
    """Return whether a rival's overview, last written `silence` seconds ago, leaves its channel free."""
    if text.startswith(_STOPPED):
        return is_starting or silence > KEPT_WHILE_STOPPED_SECONDS
    return silence > KEPT_WHILE_SILENT_SECONDS


def thread_lines(bindings: Sequence[Binding], most: int) -> list[str]:
    return [*map(_line, bindings[:most]), *([f"-# and {len(bindings) - most} more"] if len(bindings) > most else [])]


def _line(binding: Binding) -> str:
    phase = binding.mirror.phase
    project = clip(escape(shown(place_name(binding), 32)), 34)
    unusual = f" · {phase}" if phase in ("stalled", "stopped", "failed") else ""
    if binding.mirror.ends_by_asking:
        phase, unusual = "waiting", " · asks you something"
    return f"{ICONS[phase] if phase else '💬'} <#{binding.thread_id}> · {project}{unusual}"


def _find_listed_phase(binding: Binding) -> Phase | None:
    """An answer that ends by asking waits for the user, until they put its thread away."""
    return "waiting" if binding.mirror.ends_by_asking and not binding.state.closed_by else binding.mirror.phase


def agents_text(bindings: Iterable[Binding], has_trouble: bool) -> str:
    """A closed thread is listed only while its agent runs or waits."""
    listed = [binding for binding in bindings if binding.thread_id and not binding.is_chat_archived]
    lines = []
    for heading, phases, most in _SECTIONS:
        group = [binding for binding in listed if _find_listed_phase(binding) in phases]
        if "finished" in phases:
            group = sorted((b for b in group if not b.state.closed_by), key=lambda binding: -binding.posted_up_to)
        else:
            # An order that posts do not disturb, in which old questions crowd out no agent that is held up.
            group.sort(key=lambda binding: (binding.mirror.ends_by_asking, -(binding.thread_id or 0)))
        lines += [f"**{heading}**", *thread_lines(group, most)] if group else []
    return "\n".join([*[TROUBLE] * has_trouble, *(lines or [NO_AGENTS])])


def late_endings_text(bindings: Sequence[Binding]) -> str:
    heading = f"📬 {counted(len(bindings), 'chat')} ended while the bridge was off or out of reach."
    return "\n".join([heading, *thread_lines(bindings, MOST_LATE_ENDINGS)])


def online_text(signature: Signature, agents: str, now: float, due: float) -> str:
    """True even when a crash or sleep has left it standing, since Discord keeps a relative time current."""
    return (
        f"🖥️ **{signature.name}** was online <t:{int(now)}:R>\n"
        f"-# Next check-in by <t:{int(due)}:t> (<t:{int(due)}:R>). If that is past, it is asleep or offline. "
        f"{signature.text}\n"
        f"{agents}\n{MARK}"
    )


def stopped_text(signature: Signature, agents: str, now: float) -> str:
    return (
        f"{_STOPPED} The bridge on **{signature.name}** was stopped <t:{int(now)}:R>\n"
        f"-# Replies wait until it is back, and commands do not work. This is how things stood. {signature.text}\n"
        f"{agents}\n{MARK}"
    )
