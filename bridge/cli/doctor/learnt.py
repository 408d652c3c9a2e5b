"""Reports what the daemon has observed of this Cursor, so that a user's `doctor --live` settles what no test can."""

from collections.abc import Iterator

from bridge.cli.doctor.cursor import describe_layouts
from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.report import Check
from bridge.daemon.agents.editor.learnt import ObservedBehaviour
from bridge.daemon.wording import duration

UNSEEN = "Not seen yet."


def report_learnt(context: CheckContext) -> Iterator[Check]:
    """Yield a note for each thing observed of Cursor. It needs a running bridge, which has the store."""
    if context.report and (learnt := context.report.learnt):
        yield Check("seen version", "note", f"Cursor {learnt.version}.")
        yield Check("seen layouts", "note", f"{describe_layouts(context.partial_settings)}.")
        yield Check("seen commands", "note", _describe_commands(learnt) or UNSEEN)
        yield Check("seen waits", "note", _describe_waits(learnt) or UNSEEN)
        yield Check("seen replies", "note", _describe_follow_ups(learnt) or UNSEEN)


def _describe_commands(learnt: ObservedBehaviour) -> str:
    return ", ".join(f"{name} {'present' if is_there else 'MISSING'}" for name, is_there in learnt.commands.items())


def _describe_waits(learnt: ObservedBehaviour) -> str:
    if not (learnt.longest_hook_wait or learnt.follow_ups):
        return ""
    longest, honoured = duration(learnt.longest_hook_wait), duration(learnt.longest_honoured_wait)
    wait_limit = learnt.find_wait_limit()
    limit = f" Cursor seems to end hooks after {duration(wait_limit)}." if wait_limit else ""
    return f"A hook has waited {longest}; {honoured} before a follow-up that was honoured.{limit}"


def _describe_follow_ups(learnt: ObservedBehaviour) -> str:
    counts = learnt.follow_ups.items()
    return " ".join(f"After {ending} turns, {each.honoured} of {each.handed} honoured." for ending, each in counts)
