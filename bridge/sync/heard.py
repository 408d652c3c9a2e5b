"""An answer that a hook tells of before Cursor has saved it, which can take half a minute.

It is posted at once, as an item that stands in for all of its turn that the thread lacks. When the answer's bubble is
stored, that and the prose that was late with it take the item over, so they keep their order and show once. Each is
then recorded with no post of its own, and with the item's key as its digest.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.live import Entry
from bridge.model import Bubble, Verbosity
from bridge.sync.binding import Heard
from bridge.sync.closing import list_answer_bubbles
from bridge.sync.plan import Shown
from bridge.sync.posts import Item, hold_back_ending
from bridge.sync.said import Said, list_said
from bridge.sync.turn import written
from bridge.sync.wording import digest

HEARD_ITEM = "heard:"  # how the key of such an item begins


@dataclass(frozen=True, slots=True)
class StoredTurn:
    """A turn as Cursor's disk has it, and what its thread shows."""

    entries: Mapping[int, Entry]  # by position
    awaited: Collection[int]  # the positions of unwritten bubbles that later prose would wait for
    is_over: bool  # by the disk's own word
    shown: Shown
    verbosity: Verbosity
    is_latest: bool  # no prompt has followed, below which a moved answer would seem to be its own

    @property
    def end(self) -> int:
        return max(self.entries) + 1

    def read_prose(self, position: int) -> str:
        bubble = self.entries[position].bubble
        return " ".join(bubble.text.split()) if bubble and bubble.role == "assistant" else ""

    def list_said(self, start: int, end: int, verbosity: Verbosity) -> list[tuple[int, Said]]:
        answer = {bubble.id for bubble in list_answer_bubbles(written(list(self.entries.values())))}
        bubbles = ((at, entry.bubble) for at, entry in self.entries.items() if start <= at < end and entry.bubble)
        return [(at, said) for at, bubble in bubbles for said in list_said(bubble, verbosity, bubble.id in answer)]


@dataclass(frozen=True, slots=True)
class StandIn:
    """What a heard answer changes in the plan for its turn."""

    heard: Heard | None = None  # for as long as it waits for its bubble
    items: Sequence[Item] = ()
    start: int = 0  # the position at which the items belong
    withheld: Collection[int] = ()  # positions that get no post of their own, and that nothing waits for
    answer: Collection[str] | None = None  # the bubbles that answer, where the disk would mislead


def add_heard(entries: Sequence[Entry], words: str) -> Sequence[Entry]:
    """A turn with `words` as its last prose, in place of as much of them as has been saved."""
    saved = _find_saved(entries, words)
    place = len(entries) if saved is None else saved
    bubble = Bubble(HEARD_ITEM if saved is None else entries[saved].id, "assistant", words)
    return [*entries[:place], Entry(bubble.id, "assistant", bubble), *entries[place + 1 :]] if words else entries


def _find_saved(entries: Sequence[Entry], words: str) -> int | None:
    """The place of the bubble that holds these words, or their start."""
    for place, entry in reversed(list(enumerate(entries))):
        bubble = entry.bubble
        if bubble and bubble.role == "assistant" and bubble.text.strip():
            return place if " ".join(words.split()).startswith(" ".join(bubble.text.split())) else None
    return None


def post_early(turn: StoredTurn, words: str, key: str, floor: int, now: float) -> StandIn:
    """Post what the hook told, unless the disk has it and nothing holds it back."""
    first, entries, whole = min(turn.entries), list(turn.entries.values()), " ".join(words.split())
    saved = None if (place := _find_saved(entries, words)) is None else first + place
    if saved is not None and turn.read_prose(saved) == whole and all(gap > saved for gap in turn.awaited):
        return StandIn(withheld=turn.awaited)
    # PowerShell can garble a hook's text, and a text past the size limit is cut in two ways.
    last = turn.read_prose(turn.end - 1)
    is_told_otherwise = saved is None and last and (whole in last or last in whole or not words.isascii())
    start = min([turn.end if saved is None else saved, *turn.awaited])
    if (is_told_otherwise and turn.is_over) or start < floor:
        return StandIn()
    told = replace(turn, entries=dict(enumerate(add_heard(entries, words), first)))
    pieces = [said for _, said in told.list_said(start, told.end, turn.verbosity)]
    safe = [said if said.text == words else replace(said, text=hold_back_ending(said.text)) for said in pieces]
    posted = [(at, said) for at, said in turn.list_said(start, turn.end, "full") if said.key in turn.shown.known]
    items = [*_enlist(turn, key, posted), *_render(turn, key, start, safe)]
    answer = {bubble.id for bubble in list_answer_bubbles(written(list(told.entries.values())))}
    return StandIn(Heard(key, start, digest(whole), now), items, start, range(start, turn.end), answer)


def await_bubble(turn: StoredTurn, heard: Heard, is_overdue: bool) -> StandIn:
    """Hand the item over once its bubble is stored. `is_overdue`: Cursor has had the time that a save takes."""
    late = range(heard.start, turn.end)
    end = next((at + 1 for at in late if digest(turn.read_prose(at)) == heard.words), None)
    if end is None and is_overdue and turn.is_over and turn.read_prose(turn.end - 1):
        end = turn.end  # the hook told it in other words, and the disk is right
    if end is None or any(gap < end for gap in turn.awaited):
        return StandIn(heard, withheld=late[-1:] if is_overdue and end is None else late, answer=())
    known = turn.shown.known
    pieces = [
        (at, said)
        for at, said in turn.list_said(heard.start, end, turn.verbosity)
        if said.key not in known or known[said.key].digest == heard.key
    ]
    items = [*_enlist(turn, heard.key, pieces), *_render(turn, heard.key, heard.start, [said for _, said in pieces])]
    return StandIn(None, items, heard.start, [*range(heard.start, end), *turn.awaited])


def follow_taken_over(turn: StoredTurn) -> StandIn:
    """Keep an item that was taken over in step with its bubbles."""
    known = turn.shown.known
    for key, item in known.items():
        if key.startswith(HEARD_ITEM) and item.position in turn.entries:
            said = (said for _, said in turn.list_said(item.position or 0, turn.end, "full"))
            if pieces := [each for each in said if each.key in known and known[each.key].digest == key]:
                return StandIn(None, _render(turn, key, item.position or 0, pieces), item.position or 0)
    return StandIn()


def _enlist(turn: StoredTurn, key: str, pieces: Sequence[tuple[int, Said]]) -> list[Item]:
    return [Item(said.key, (), key, turn.entries[position].id, position) for position, said in pieces]


def _render(turn: StoredTurn, key: str, start: int, pieces: Sequence[Said]) -> list[Item]:
    whole, known = Said(key, "\n\n".join(said.source.strip() for said in pieces)), turn.shown.known.get(key)
    if known and known.digest == whole.mark:
        return []
    is_last = known is None or (turn.is_latest and key == turn.shown.newest)
    return [Item(key, whole.render(known.post_count if known else 0, is_last), whole.mark, None, start, is_last)]
