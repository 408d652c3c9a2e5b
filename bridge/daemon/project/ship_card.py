"""The card of `/ship`: which steps can work in a state, and the text that says what each would do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, clip, escape, inline_code, length
from bridge.daemon.mirror.posts import Button, Post, ShipAction, shown
from bridge.daemon.project.branch import BranchState
from bridge.daemon.project.reading import show_path
from bridge.daemon.wording import counted, digest

MAX_NAMED_FILES = 8

BUSY = "⏳ An agent or a `/run` is at work in this folder. `/ship` again when it has finished."
BASE_BUSY = "⏳ An agent is at work where {base} is checked out, so Merge must wait."
NO_REMOTE = "-# There is no remote to push to. `/run git remote add origin URL` adds one."
REMOTE_AHEAD = (
    "⚠️ There is no Push, since {remote} has commits on {branch} that are not here. Have the agent pull them in."
)
PRIVATE_COMMITTED = (
    "🔒 There is no Push, since these commits add or change {files}, which may hold secrets. "
    "`/run git push` sends them anyway."
)


@dataclass(frozen=True, slots=True)
class ShipView:
    """A repository's state, and all else that decides what its card offers."""

    state: BranchState
    is_busy: bool = False
    is_base_busy: bool = False
    pull_request: str | None = None  # the open one's address; "" if it has none, and None if gh cannot say

    @property
    def fingerprint(self) -> str:
        """A hash that changes with anything on this machine that a step depends on. Others' files do not count."""
        state = self.state
        files = replace(state.files, others=(), excluded=0)
        return digest(replace(state, files=files, branch=replace(state.branch, config={})))

    def list_steps(self) -> list[ShipAction]:
        """Return the steps that can work now, in the order in which they are taken."""
        state, branch, outgoing = self.state, self.state.branch, self.state.outgoing
        if state.obstacle:
            return []
        can_push = outgoing is not None and not (outgoing.private or outgoing.is_behind)
        has_own_commits = state.ahead > 0 and branch.base != branch.name
        can_merge = bool(branch.main_checkout) and has_own_commits and not state.files.taken
        possible: dict[ShipAction, bool] = {
            "commit": bool(state.files.taken) and not self.is_busy,
            "merge": can_merge and not (self.is_busy or self.is_base_busy),
            "push": can_push and outgoing is not None and outgoing.count > 0,
            "open_pr": can_push and has_own_commits and self.pull_request == "",
            "remove": state.is_removable and not self.is_busy,
        }
        return [step for step, is_possible in possible.items() if is_possible]


def quote(name: str) -> str:
    """Return the name of a branch, a remote or a file as redacted code."""
    return inline_code(show_path(name, 50))


def card_post(view: ShipView, message: str, last_run: str, news: str) -> Post:
    """Build the card. `message` is the commit's, if it is known, and `news` says what the last press did."""
    steps, text = view.list_steps(), ""
    for max_names in (MAX_NAMED_FILES, 3, 1):
        lines = [*_describe_state(view, max_names), last_run, *_describe_steps(view, steps, message, max_names), news]
        text = "\n".join(filter(None, lines))
        if length(text) <= MESSAGE_LIMIT:
            break
    subject = card_subject(view, message)
    return Post(clip(text, MESSAGE_LIMIT), buttons=tuple(Button(step, subject) for step in steps))


def card_subject(view: ShipView, message: str) -> str:
    """Return the subject of a card's buttons, which binds them to the state and the message that it shows."""
    return digest(view.fingerprint, message)


def _name_files(names: Sequence[str], limit: int) -> str:
    listed = ", ".join(map(quote, names[:limit]))
    return f"{listed} and {len(names) - limit} more" if len(names) > limit else listed


def _describe_state(view: ShipView, max_names: int) -> list[str]:
    state, branch, files, outgoing = view.state, view.state.branch, view.state.files, view.state.outgoing
    title = f"🚢 {quote(branch.name or 'HEAD')}"
    if state.obstacle:
        return [title, f"⚠️ {state.obstacle}"]
    if not branch.commit:
        title += " · no commit yet"
    elif state.is_merged:
        title += f" · merged into {quote(branch.base)}"
    elif branch.base != branch.name and branch.base:
        title += f" → {quote(branch.base)} · {state.ahead} ahead, {state.behind} behind"
    elif branch.base and branch.remote:
        title += f" → {quote(f'{branch.remote}/{branch.base}')} · {state.ahead} ahead, {state.behind} behind"
    standing = f"{counted(files.count, 'file')} uncommitted" if files.count else "Nothing uncommitted"
    if outgoing and outgoing.count:
        standing += f" · {counted(outgoing.count, 'commit')} unpushed"
    elif outgoing:
        standing += " · nothing unpushed"
    lines = [title, standing]
    if files.private:
        lines.append(f"🔒 Private, so not committed: {_name_files(files.private, min(max_names, 3))}")
    if files.others:
        whose = "Left for `/run git commit`" if branch.main_checkout else "Not this chat's, so not committed"
        lines.append(f"-# {whose}: {_name_files(files.others, min(max_names, 3))}")
    if files.unchanged:
        names = _name_files(files.unchanged, min(max_names, 3))
        lines.append(f"-# Changed only in git's index or inside a submodule, so not committed: {names}")
    if files.excluded:
        lines.append(f"-# In excluded folders, so not committed: {counted(files.excluded, 'file')}")
    if outgoing and outgoing.private:
        lines.append(PRIVATE_COMMITTED.format(files=_name_files(outgoing.private, min(max_names, 3))))
    if outgoing and outgoing.count and outgoing.is_behind:
        lines.append(REMOTE_AHEAD.format(remote=quote(outgoing.remote), branch=quote(outgoing.branch)))
    if branch.commit and not branch.remote:
        lines.append(NO_REMOTE)
    if view.pull_request:
        lines.append(f"Pull request: {shown(view.pull_request, 200)}")
    if view.is_busy:
        lines.append(BUSY)
    elif view.is_base_busy and state.ahead:
        lines.append(BASE_BUSY.format(base=quote(branch.base)))
    return lines


def _describe_steps(view: ShipView, steps: list[ShipAction], message: str, max_names: int) -> list[str]:
    state, branch, outgoing = view.state, view.state.branch, view.state.outgoing
    lines = []
    if "commit" in steps:
        wording = f" as “{escape(shown(message, 150))}”" if message else ""
        lines.append(f"**Commit** takes {_name_files(state.files.taken, max_names)}{wording}")
    if "merge" in steps:
        lines.append(f"**Merge** brings {counted(state.ahead, 'commit')} into {quote(branch.base)}")
    if outgoing and "push" in steps:
        commits = counted(outgoing.count, "commit")
        lines.append(f"**Push** sends {commits} on {quote(outgoing.branch)} to {quote(outgoing.remote)}")
    if "open_pr" in steps:
        first = "pushes, and " if "push" in steps else ""
        lines.append(f"**Open PR** {first}asks to merge into {quote(branch.base)}")
    if "remove" in steps:
        ignored = f", with the ignored {_name_files(state.ignored, max_names)}" if state.ignored else ""
        lines.append(f"**Remove** deletes this worktree and its branch{ignored}")
    return lines
