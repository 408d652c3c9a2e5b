"""What each bubble posts and under which key, where posting goes on after a rewind, and answers that arrive early."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.base.model import Bubble, ChatView, Entry, ToolUse, Verbosity
from bridge.base.redact import redact
from bridge.daemon.mirror import progress
from bridge.daemon.mirror.binding import Mirror, Plan, PostedEarlyAnswer, ShownItems, backfill_start
from bridge.daemon.mirror.markdown import clip, code_block
from bridge.daemon.mirror.posts import Item, Post, hold_back_ending, note, posts_for
from bridge.daemon.mirror.progress import is_put_to_user, list_answer_bubbles
from bridge.daemon.protocols import last_turn, written_bubbles
from bridge.daemon.wording import digest, hash_message

MAX_FAILURE_LINES, MAX_FAILURE_CHARACTERS = 6, 500  # of a failed command's output, at the default verbosity

_TERMINAL_CONTROL = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\(B)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
)
_ONLY_EXIT_CODE = re.compile(r"\W*exit code:? -?\d+\W*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Passage:
    """One piece of a bubble that is posted as one item: a prompt, prose, a thought or a tool call."""

    key: str
    text: str
    heading: str = ""  # with one, the text is shown as a quotation

    @property
    def source_hash(self) -> str:
        """A hash of the heading and text, which shows whether the posts need an edit."""
        return digest(self.heading, self.text) if self.heading else digest(self.text)

    @property
    def source(self) -> str:
        """The Markdown to post: the text, quoted under its heading if it has one."""
        # Redacted before it is quoted, since a secret is often known by where it stands in its line.
        return _quoted(self.heading, redact(self.text)) if self.heading and self.text else self.text

    def render(self, post_count: int = 0, can_grow: bool = True) -> tuple[Post, ...]:
        """Split the passage into posts. Unless it `can_grow`, it must fit the `post_count` that it has."""
        if self.key.startswith("prompt:"):
            return posts_for(self.source, 1, can_grow=False)  # its reader wrote it, so one post is enough
        asks = is_put_to_user(self.text)
        return tuple(
            replace(post, is_prose=True, is_question=asks) for post in posts_for(self.source, post_count, can_grow)
        )


def prose_key(bubble_id: str) -> str:
    """Return the key of the item that shows a bubble's prose."""
    return f"prose:{bubble_id}"


def prompt_key(bubble: Bubble) -> str:
    """Return the key of the item that shows a prompt."""
    # Edit-and-resend keeps the id. The new words are a new prompt, and belong at the end of the thread.
    return f"prompt:{digest(bubble.text)}:{bubble.id}"


def list_passages(bubble: Bubble, verbosity: Verbosity, is_answer: bool) -> Iterator[Passage]:
    """Yield the passages of a bubble at a verbosity. A prompt that is not shown is yielded with no text."""
    if bubble.is_remark:
        yield Passage(prose_key(bubble.id), f"*{bubble.text}*")
    if bubble.is_injected:
        return
    if bubble.role == "user":
        if bubble.text.strip():
            yield Passage(prompt_key(bubble), "" if verbosity == "final" else bubble.text, "🧑 You, in Cursor")
        return
    if verbosity == "full" and bubble.thinking.strip():
        yield Passage(f"thought:{bubble.id}", bubble.thinking, "💭 Thinking")
    if bubble.text.strip() and (verbosity != "final" or is_answer):
        yield Passage(prose_key(bubble.id), bubble.text)
    if verbosity == "full":
        for index, tool in enumerate(bubble.tools):
            output = clip(redact(progress.settled_part(tool, tool.error or tool.result or "")).strip(), 1200)
            yield Passage(
                f"tool:{index}:{bubble.id}", f"-# {progress.tool_line(tool)}\n{output and code_block(output)}"
            )
    elif verbosity == "normal":
        for index, tool in enumerate(bubble.tools):
            if ending := _find_failure_lines(tool):
                yield Passage(f"tool:{index}:{bubble.id}", f"-# {progress.tool_line(tool)}\n{code_block(ending)}")


def _find_failure_lines(tool: ToolUse) -> str:
    """Return the last lines of a command that ran and failed, or "". A grep that finds nothing has none."""
    if tool.kind != "shell" or tool.status != "error" or (tool.ask and tool.ask.was_rejected):
        return ""
    output = plain_output(tool.result or tool.error or "")
    return "" if _ONLY_EXIT_CODE.fullmatch(output) else last_lines(output, MAX_FAILURE_LINES, MAX_FAILURE_CHARACTERS)


def plain_output(output: str) -> str:
    """Return a command's output redacted, and as a terminal would leave it: no colours, and no overwritten lines."""
    redacted = redact(output)  # first, since a colour or an overwritten word can be what marks a secret
    lines = _TERMINAL_CONTROL.sub("", redacted).split("\n")
    plain = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return (plain if plain == redacted else redact(plain)).rstrip().lstrip("\n")


def last_lines(text: str, max_lines: int, max_characters: int) -> str:
    """Return the end of a text that is within both limits. An ellipsis marks a line whose start is cut."""
    lines = text[-max_characters - 1 :].split("\n")[-max_lines:]
    ending = "\n".join(lines)
    if len(ending) <= max_characters:
        return ending
    whole_lines = "\n".join(lines[1:])
    return whole_lines if len(whole_lines) > max_characters // 2 else f"…{ending[2:]}"


def _quoted(heading: str, text: str) -> str:
    # Discord shows a fence inside a line-by-line quote as plain text.
    body = text.strip() if "```" in text else "\n".join(f"> {line}" for line in text.strip().splitlines())
    return f"-# {heading}\n{body}"


REWOUND = "⏪ This chat was rewound in Cursor. Some of the messages above are no longer part of it."
ADOPTED = (
    "🔗 The bridge lost its records and has picked this thread up again. "
    "A reply above that has no ✅ will not be sent: write it again if you still want it."
)


def is_older_copy(view: ChatView, mirror: Mirror) -> bool:
    """Return whether the view is an older copy of the chat.

    A rewind also drops turns, but moves the chat's time forward.
    """
    is_older = 0 < (view.head.updated_at or 0) < mirror.position.updated_at
    if not is_older or view.is_partial:
        return False
    return all(prompt_id != mirror.position.prompt_id for _, prompt_id in view.prompts)


def resume_adopted(plan: Plan, view: ChatView) -> None:
    """Move the floor past the last bubble that an adopted thread already shows, and say that it was adopted."""
    recovered_post_hashes = plan.position.recovered_post_hashes
    if recovered_post_hashes is None:
        return
    floor = backfill_start(view)
    for position, entry in enumerate(view.entries, view.start):
        if entry.bubble is None:
            continue
        for passage in list_passages(entry.bubble, "normal", True):
            if any(hash_message(post.text) in recovered_post_hashes for post in passage.render()):
                floor = position + 1
    plan.position = replace(plan.position, floor=floor, recovered_post_hashes=None)
    plan.items.append(note("adopted", ADOPTED))


def follow_rewind(plan: Plan, view: ChatView, shown: ShownItems, is_trusted: bool) -> None:
    """Forget the posts whose bubbles have left the chat. Only in a trusted view is that announced as a rewind."""
    if view.is_partial:
        return
    # Ctrl+C drops a pending message from a terminal's store. A rewind there takes the last prompt too.
    if view.head.kind == "terminal" and any(prompt_id == plan.position.prompt_id for _, prompt_id in view.prompts):
        return
    standing = {key: known for key, known in shown.known.items() if known.bubble_id and not known.is_gone}
    present = {entry.id: entry.bubble for entry in view.entries}
    dropped = [
        known.position or 0
        for key, known in standing.items()
        if known.bubble_id not in present or _is_reworded(key, present[known.bubble_id])
    ]
    if dropped:
        # An edited prompt reaches the disk before the list is cut, so all that follows it goes with it.
        cut = min(dropped)
        plan.gone = [key for key, known in standing.items() if (known.position or 0) >= cut]
        if is_trusted:
            _announce_rewind(plan, view, cut)
    if view.end < plan.position.floor:  # it has shrunk where the store knows of no post
        plan.position = replace(plan.position, floor=_last_prompt_position(view) if is_trusted else view.end)


def _is_reworded(key: str, bubble: Bubble | None) -> bool:
    return bool(bubble and bubble.role == "user" and bubble.text.strip() and not key.startswith(prompt_key(bubble)))


def _announce_rewind(plan: Plan, view: ChatView, cut: int) -> None:
    # A turn below the floor is posted only if it is new: an old one may have been posted, and forgotten since.
    newest = max((bubble.created_at or 0 for bubble in written_bubbles(last_turn(view))), default=0)
    start = _last_prompt_position(view) if view.status == "running" or newest > plan.position.updated_at else view.end
    plan.position = replace(
        plan.position, rewinds=plan.position.rewinds + 1, floor=min(plan.position.floor, cut, start)
    )
    # Sent again, perhaps unchanged. A prompt that is stopped at once is only taken back.
    plan.has_desk_prompt = view.status == "running" or view.end > cut
    plan.items.append(note(f"rewound:{plan.position.rewinds}", REWOUND))


def _last_prompt_position(view: ChatView) -> int:
    return view.prompts[-1][0] if view.prompts else 0


# Early answers: those that a hook reports before Cursor has saved them, which can take half a minute.
# One is posted at once, as an item that stands in for all of its turn that the thread lacks. When the answer's bubble
# is stored, that and the prose that was late with it take the item over, so they keep their order and show once. Each
# is then recorded with no post of its own, and with the item's key as its digest.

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
