"""Short ways to write a chat, and a thread that remembers the plans applied to it."""

from dataclasses import replace

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, Entry
from bridge.daemon.mirror.binding import Mirror, MirrorPosition, ShownItems
from bridge.daemon.mirror.planner import plan_thread
from bridge.daemon.mirror.posts import StoredItem
from bridge.daemon.protocols import Turn
from bridge.daemon.workers import Timings

NOW, TIMINGS = 1_000_000, Timings()


def user(name, text=None, **fields):
    return Entry(name, "user", Bubble(name, "user", name if text is None else text, created_at=NOW, **fields))


def agent(name, text=None, **fields):
    return Entry(name, "assistant", Bubble(name, "assistant", name if text is None else text, created_at=NOW, **fields))


def missing(name):
    return Entry(name, "assistant", None)


def chat(*entries, phase="finished", **fields):
    """A view, and its last turn."""
    prompts = tuple((place, entry.id) for place, entry in enumerate(entries) if entry.role == "user")
    status = {"running": "running", "waiting": "running", "finished": "completed"}.get(phase, "aborted")
    *earlier, last = (prompt_id for _, prompt_id in prompts)
    view = ChatView(ChatHead("chat", updated_at=NOW), "", entries, 0, prompts, status)
    return view, Turn(last, phase, NOW, earlier_prompts=tuple(earlier), **fields)


class PlannedThread:
    def __init__(self, receipts=(), launch=None, **position):
        self.mirror, self._known, self._receipts, self._launch = (
            Mirror(MirrorPosition(**position)),
            {},
            receipts,
            launch,
        )

    def show(self, view, turn, verbosity="normal", later=0, is_trusted=True):
        shown = ShownItems(dict(self._known), next(reversed(self._known), None), self._receipts, self._launch)
        plan = plan_thread(view, turn, self.mirror, shown, verbosity, NOW + later, TIMINGS, is_trusted)
        self.mirror = plan.mirror
        self._known |= {key: replace(self._known[key], is_gone=True) for key in plan.gone}
        self._known |= {i.key: StoredItem(i.digest, len(i.posts), i.bubble_id, i.position) for i in plan.items}
        return plan
