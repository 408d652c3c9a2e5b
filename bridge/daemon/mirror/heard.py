"""Early answers: those that a hook reports before Cursor has saved them, which can take half a minute.

One is posted at once, as an item that stands in for all of its turn that the thread lacks. When the answer's bubble is
stored, that and the prose that was late with it take the item over, so they keep their order and show once. Each is
then recorded with no post of its own, and with the item's key as its digest.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.base.live import Entry
from bridge.base.model import Bubble, Verbosity
from bridge.daemon.mirror.binding import PostedEarlyAnswer
from bridge.daemon.mirror.bubbles import Passage, list_passages
from bridge.daemon.mirror.closing import list_answer_bubbles
from bridge.daemon.mirror.plan import ShownItems
from bridge.daemon.mirror.posts import Item, hold_back_ending
from bridge.daemon.turn import written_bubbles
from bridge.daemon.wording import digest

EARLY_ANSWER_ITEM = "heard:"  # how the key of such an item begins; it is stored, so it keeps its old word


@dataclass(frozen=True, slots=True)
class StoredTurn:
    """A turn as Cursor's disk has it, and what its thread shows."""

    entries: Mapping[int, Entry]  # by position
    awaited: Collection[int]  # the positions of unwritten bubbles that later prose would wait for
    is_over: bool  # according to the disk
    shown: ShownItems
    verbosity: Verbosity
    is_latest: bool  # no prompt has followed, below which a moved answer would seem to be its own

    @property
    def end(self) -> int:
        """The position after the turn's last entry."""
        return max(self.entries) + 1

    def read_prose(self, position: int) -> str:
        """Return the agent's text at a position with its white space collapsed, or "" if there is none."""
        bubble = self.entries[position].bubble
        return " ".join(bubble.text.split()) if bubble and bubble.role == "assistant" else ""

    def list_passages(self, start: int, end: int, verbosity: Verbosity) -> list[tuple[int, Passage]]:
        """Return the passages of the bubbles from `start` up to `end`, each with its position."""
        answer_ids = self.find_answer_ids()
        passages = []
        for position, entry in self.entries.items():
            if start <= position < end and entry.bubble:
                passages += [
                    (position, each) for each in list_passages(entry.bubble, verbosity, entry.id in answer_ids)
                ]
        return passages

    def find_answer_ids(self) -> set[str]:
        """Return the ids of the bubbles with which the turn answers."""
        return {bubble.id for bubble in list_answer_bubbles(written_bubbles(list(self.entries.values())))}


@dataclass(frozen=True, slots=True)
class StandIn:
    """What an early answer changes in the plan for its turn."""

    unsaved: PostedEarlyAnswer | None = None  # for as long as it waits for its bubble
    items: Sequence[Item] = ()
    start: int = 0  # the position at which the items belong
    withheld: Collection[int] = ()  # positions that get no post of their own, and that nothing waits for
    answer: Collection[str] | None = None  # the bubbles that answer, where the disk would mislead


def with_early_answer(entries: Sequence[Entry], words: str) -> Sequence[Entry]:
    """Return a turn's entries with `words` as its last prose, in place of as much of them as has been saved."""
    if not words:
        return entries
    index = _find_saved_start(entries, words)
    if index is None:
        index, bubble_id = len(entries), EARLY_ANSWER_ITEM
    else:
        bubble_id = entries[index].id
    answer = Entry(bubble_id, "assistant", Bubble(bubble_id, "assistant", words))
    return [*entries[:index], answer, *entries[index + 1 :]]


def _find_saved_start(entries: Sequence[Entry], words: str) -> int | None:
    """Return the index of the agent's last prose if it holds these words or their start, or else None."""
    for index, entry in reversed(list(enumerate(entries))):
        bubble = entry.bubble
        if bubble and bubble.role == "assistant" and bubble.text.strip():
            return index if " ".join(words.split()).startswith(" ".join(bubble.text.split())) else None
    return None


def post_early_answer(turn: StoredTurn, words: str, key: str, floor: int, now: float) -> StandIn:
    """Plan the item for an early answer, unless the disk has the answer and nothing holds it back."""
    first, entries, whole = min(turn.entries), list(turn.entries.values()), " ".join(words.split())
    index = _find_saved_start(entries, words)
    position = turn.end if index is None else first + index
    if index is not None and turn.read_prose(position) == whole and all(gap > position for gap in turn.awaited):
        return StandIn(withheld=turn.awaited)
    start = min([position, *turn.awaited])
    if start < floor:
        return StandIn()
    answered = replace(turn, entries=dict(enumerate(with_early_answer(entries, words), first)))
    passages = [
        each if each.text == words else replace(each, text=hold_back_ending(each.text))
        for _, each in answered.list_passages(start, answered.end, turn.verbosity)
    ]
    posted = [(at, each) for at, each in turn.list_passages(start, turn.end, "full") if each.key in turn.shown.known]
    items = [*_record_as_merged(turn, key, posted), *_render_merged(turn, key, start, passages)]
    unsaved = PostedEarlyAnswer(key, start, digest(whole), now)
    return StandIn(unsaved, items, start, range(start, turn.end), answered.find_answer_ids())


def take_over_when_saved(turn: StoredTurn, early: PostedEarlyAnswer, is_overdue: bool) -> StandIn:
    """Hand an early answer's item over to its bubbles once they are saved, and withhold them until then.

    `is_overdue`: Cursor has had the time that a save takes.
    """
    late = range(early.start, turn.end)
    end = next((at + 1 for at in late if digest(turn.read_prose(at)) == early.words), None)
    if end is None and is_overdue:
        if not (turn.is_over and turn.read_prose(turn.end - 1)):
            return StandIn(early, withheld=late[-1:], answer=())
        end = turn.end  # the hook reported it in other words, and the disk is right
    if end is None or any(gap < end for gap in turn.awaited):
        return StandIn(early, withheld=late, answer=())
    known = turn.shown.known
    merged = [
        (at, each)
        for at, each in turn.list_passages(early.start, end, turn.verbosity)
        if each.key not in known or known[each.key].digest == early.key
    ]
    items = _record_as_merged(turn, early.key, merged)
    items += _render_merged(turn, early.key, early.start, [each for _, each in merged])
    return StandIn(None, items, early.start, [*range(early.start, end), *turn.awaited])


def update_taken_over(turn: StoredTurn) -> StandIn:
    """Edit an early answer's item if the bubbles that took it over have changed."""
    known = turn.shown.known
    for key, item in known.items():
        if key.startswith(EARLY_ANSWER_ITEM) and item.position in turn.entries:
            start = item.position or 0
            passages = (each for _, each in turn.list_passages(start, turn.end, "full"))
            merged = [each for each in passages if each.key in known and known[each.key].digest == key]
            if merged:
                return StandIn(None, _render_merged(turn, key, start, merged), start)
    return StandIn()


def _record_as_merged(turn: StoredTurn, key: str, passages: Sequence[tuple[int, Passage]]) -> list[Item]:
    """Return items with no posts, which record that the item `key` shows these passages."""
    return [Item(each.key, (), key, turn.entries[position].id, position) for position, each in passages]


def _render_merged(turn: StoredTurn, key: str, start: int, passages: Sequence[Passage]) -> list[Item]:
    """Return the one item that shows these passages, or nothing if the thread has it as it is."""
    whole, known = Passage(key, "\n\n".join(each.source.strip() for each in passages)), turn.shown.known.get(key)
    if known and known.digest == whole.source_hash:
        return []
    is_last = known is None or (turn.is_latest and key == turn.shown.newest)
    return [Item(key, whole.render(known.post_count if known else 0, is_last), whole.source_hash, None, start, is_last)]
