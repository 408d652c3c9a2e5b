"""Works out from Cursor's rows whether a chat waits for the user. A row can say so long after it was settled."""

from collections.abc import Sequence

from bridge.base.live import ChatView
from bridge.base.model import Bubble, ToolUse
from bridge.daemon.turn import last_turn, written_bubbles


def find_open_ask(view: ChatView, answers: Sequence[Bubble]) -> ToolUse | None:
    """Return the call that waits for the user, if any.

    An approval that the agent has gone on from counts as settled.
    """
    for age, bubble in enumerate(reversed(answers)):
        for tool in bubble.tools:
            if tool.ask is None:
                continue
            if tool.ask.kind == "plan":
                if view.head.has_pending_plan:
                    return tool
            elif tool.ask.is_open and (age < 2 or tool.ask.kind == "question"):
                return tool
    return None


def enter_could_approve(view: ChatView) -> bool:
    """Return whether Enter in this chat might answer a request instead of sending. Errs toward yes."""
    entries = last_turn(view)
    if view.is_partial or any(entry.bubble is None for entry in entries[-2:]):
        return True
    answers = [bubble for bubble in written_bubbles(entries) if bubble.role == "assistant"]
    tool = find_open_ask(view, answers)
    if tool and tool.ask and tool.ask.kind != "plan":
        return True
    asks = (tool.ask for bubble in answers for tool in bubble.tools if tool.ask)
    if view.status == "running" and any(ask.is_open and ask.kind != "plan" for ask in asks):
        return True  # calls made alongside it can finish first, and leave it far from the end
    is_unfinished = any(tool.status == "running" for bubble in answers[-1:] for tool in bubble.tools)
    return is_unfinished and (not view.records_approvals or view.status == "running")
