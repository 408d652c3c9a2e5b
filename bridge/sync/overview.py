"""The one message that shows a channel's agents, and the short forms in which chats are listed."""

from collections.abc import Iterable, Sequence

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

# With the most that each lists, so that the whole fits one message.
_SECTIONS: tuple[tuple[str, tuple[Phase, ...], int], ...] = (
    ("Waiting for you", ("waiting", "stalled"), 8),
    ("Running", ("running",), 8),
    ("Done", ("finished", "stopped", "failed"), 5),
)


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


def online_text(machine: str, agents: str, now: float, due: float) -> str:
    """True even when a crash or sleep has left it standing, since Discord keeps a relative time current."""
    return (
        f"🖥️ **{escape(shown(machine, 40))}** was online <t:{int(now)}:R>\n"
        f"-# Next check-in by <t:{int(due)}:t> (<t:{int(due)}:R>). If that is past, it is asleep or offline.\n"
        f"{agents}\n{MARK}"
    )


def stopped_text(machine: str, agents: str, now: float) -> str:
    return (
        f"🔴 The bridge on **{escape(shown(machine, 40))}** was stopped <t:{int(now)}:R>\n"
        "-# Replies wait until it is back, and commands do not work. This is how things stood.\n"
        f"{agents}\n{MARK}"
    )
