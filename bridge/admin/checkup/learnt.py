"""What `doctor --live` reports of this Cursor, so that one user's report settles what no test here can."""

from collections.abc import Iterator

from bridge.admin.checkup.cursor import name_layouts
from bridge.admin.checkup.exam import Exam
from bridge.admin.checkup.report import Check
from bridge.editor.learnt import Learnt
from bridge.sync.wording import duration

UNSEEN = "Not seen yet."


def report_learnt(exam: Exam) -> Iterator[Check]:
    """It takes a running bridge, which has the store."""
    if exam.report and (learnt := exam.report.learnt):
        yield Check("seen version", "note", f"Cursor {learnt.version}.")
        yield Check("seen layouts", "note", f"{name_layouts(exam.unfinished_settings)}.")
        yield from (Check(f"seen {name}", "note", describe(learnt) or UNSEEN) for name, describe in LESSONS.items())


def _describe_commands(learnt: Learnt) -> str:
    return ", ".join(f"{name} {'present' if is_there else 'MISSING'}" for name, is_there in learnt.commands.items())


def _describe_waits(learnt: Learnt) -> str:
    if not (learnt.longest_hook_wait or learnt.follow_ups):
        return ""
    longest, honoured = duration(learnt.longest_hook_wait), duration(learnt.longest_honoured_wait)
    limit = f" Cursor seems to end hooks after {duration(most)}." if (most := learnt.find_wait_limit()) else ""
    return f"A hook has waited {longest}; {honoured} before a follow-up that was honoured.{limit}"


def _describe_follow_ups(learnt: Learnt) -> str:
    counts = learnt.follow_ups.items()
    return " ".join(f"After {ending} turns, {each.honoured} of {each.handed} honoured." for ending, each in counts)


LESSONS = {"commands": _describe_commands, "waits": _describe_waits, "replies": _describe_follow_ups}
