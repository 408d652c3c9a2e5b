"""Pull requests, through `gh`: opens one, and follows its checks until there is an outcome to ping about."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import msgspec

from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import Item, Post, shown
from bridge.daemon.project.branch import Branch
from bridge.daemon.project.branch_git import LOOK_TIMEOUT_SECONDS, ToolFailure, ToolResult, run_tool
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.project.run_output import offer_to_agent, output_post, screen_command
from bridge.daemon.project.run_process import MAX_OUTPUT_BYTES
from bridge.daemon.wording import counted, digest
from bridge.daemon.workers import Workers

if TYPE_CHECKING:
    from bridge.daemon.app import App

WATCHED = "watched_checks:"  # the name of a fact, before a chat's id
LOOKUP_TIMEOUT_SECONDS = 10  # since a card waits for it
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 20.0, 120.0
START_SECONDS = 300  # for GitHub to see a push, and to start its checks
MAX_WATCH_SECONDS = 24 * 3600
MAX_NAMED_CHECKS = 3

NOT_OPENED = "The branch is pushed, but gh did not open a pull request. Fix what it reports, and press Open PR again."
_PASSING = ("SUCCESS", "NEUTRAL", "SKIPPED")
_UNFINISHED = ("", "PENDING", "EXPECTED")
_JOB_ADDRESS = re.compile(r"https://(?P<repository>[^/]+/[^/]+/[^/]+)/actions/runs/\d+/job/(?P<job>\d+)")
_LOG_PREFIX = re.compile(r"^[^\t\n]*\t[^\t\n]*\t\ufeff?(?:\d{4}-\S+Z ?)?", re.MULTILINE)  # job, step and time


class _Check(msgspec.Struct, rename="camel"):
    """A check run, or an older commit status, which has `context` and `state` instead."""

    name: str = ""
    conclusion: str | None = None
    details_url: str | None = None
    context: str = ""
    state: str = ""

    @property
    def verdict(self) -> str:
        return self.conclusion or self.state


class _PullRequest(msgspec.Struct, rename="camel"):
    url: str = ""
    state: str = ""
    mergeable: str = ""
    head_ref_oid: str = ""
    status_check_rollup: list[_Check] | None = None


@dataclass(frozen=True, slots=True)
class WatchedChecks:
    """A pull request whose checks have no outcome yet. Stored by field name."""

    url: str
    commit: str
    since: float
    user_id: int = 0  # who pushed


async def _run_gh(
    *arguments: str, folder: str | None = None, timeout: float = LOOK_TIMEOUT_SECONDS, mark: str = ""
) -> ToolResult:
    try:
        return await run_tool(["gh", *arguments], timeout, cwd=folder, mark=mark)
    except OSError as error:
        return ToolResult(-1, "", f"gh cannot be started: {error.strerror}")


async def find_pull_request(branch: Branch) -> str | None:
    """Return the address of the branch's open pull request, or "". None: gh is missing, signed out or has no host."""
    if not (branch.remote and branch.base and branch.name) or branch.base == branch.name:
        return None
    arguments = ("pr", "list", f"--head={branch.name}", "--state=open", "--json=url")
    result = await _run_gh(*arguments, folder=branch.root, timeout=LOOKUP_TIMEOUT_SECONDS)
    with suppress(msgspec.DecodeError):
        found = msgspec.json.decode(result.stdout, type=list[_PullRequest])
        return found[0].url if found else ""
    return None


async def open_pull_request(branch: Branch, mark: str) -> str:
    """Open a pull request for a pushed branch, worded from its commits, and return its address."""
    result = await _run_gh("pr", "create", f"--base={branch.base}", "--fill", folder=branch.root, mark=mark)
    if result.code or not result.stdout.strip():
        raise ToolFailure(NOT_OPENED, result.words)
    return result.stdout.split()[-1]


class CheckWatcher:
    """Polls each watched pull request, ever less often, and posts one outcome for it."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self.workers = Workers("Following checks", self._step, app.timings.retry_first, app.timings.retry_max)

    def resume(self) -> None:
        """Go on with the pull requests that the last daemon was watching."""
        for chat_id in self._app.store.facts.find_all(WATCHED):
            self.workers.wake(chat_id)

    async def watch(self, chat_id: str, url: str, commit: str, user_id: int) -> None:
        """Follow the checks of a commit that has just been pushed, in place of the chat's earlier ones."""
        watched = WatchedChecks(url, commit, self._app.clock.now(), user_id)
        await self._app.store.facts.set(WATCHED + chat_id, msgspec.json.encode(watched).decode())
        self.workers.wake(chat_id)

    async def _step(self, chat_id: str) -> float | None:
        app, fact = self._app, WATCHED + chat_id
        if not (stored := app.store.facts.get(fact)):
            return None
        watched = msgspec.json.decode(stored, type=WatchedChecks)
        age, key = app.clock.now() - watched.since, f"checks:{digest(stored)}"
        if age < MIN_POLL_SECONDS:  # or the quickest check could pass for all of them
            return MIN_POLL_SECONDS - age
        post = await self._find_outcome(chat_id, key, watched, age)
        if post is None and age > MAX_WATCH_SECONDS:
            post = Post(
                f"❓ After a day, the bridge has no outcome for the checks of {watched.url}, and stops looking."
            )
        if post is None:
            return min(max(age / 5, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
        if app.store.facts.get(fact) == stored:
            await app.store.post_with_fact(chat_id, [Item(key, (post,))], fact, "")
        return None

    async def _find_outcome(self, chat_id: str, key: str, watched: WatchedChecks, age: float) -> Post | None:
        """Return the post that says how the checks ended, or None if they have not, or gh cannot say."""
        result = await _run_gh("pr", "view", "--json=state,mergeable,headRefOid,statusCheckRollup", "--", watched.url)
        try:
            request = msgspec.json.decode(result.stdout, type=_PullRequest)
        except msgspec.DecodeError:
            return None
        if request.head_ref_oid != watched.commit and age < START_SECONDS:
            return None
        checks, url = request.status_check_rollup or [], watched.url
        asker = self._app.teammates.mention_asker(watched.user_id)
        if checks and not any(check.verdict in _UNFINISHED for check in checks):
            if failed := [check for check in checks if check.verdict not in _PASSING]:
                names = ", ".join(
                    inline_code(shown(each.name or each.context, 50)) for each in failed[:MAX_NAMED_CHECKS]
                )
                heading = f"{asker} ❌ {len(failed)} of {counted(len(checks), 'check')} failed on {url} · {names}"
                log = await self._read_log(chat_id, url, failed)
                return replace(await asyncio.to_thread(output_post, heading, log, offer_to_agent(key)), pings=True)
            return Post(f"{asker} ✅ {counted(len(checks), 'check')} passed on {url}", pings=True)
        if request.state != "OPEN":
            return Post(f"-# {url} was {request.state.lower()} before its checks had an outcome.")
        if not checks and request.mergeable == "CONFLICTING":
            text = f"{asker} ❌ {url} conflicts with its base, so no checks run. Merge the base into its branch."
            return Post(text, buttons=offer_to_agent(key), pings=True)
        if not checks and age >= START_SECONDS:
            return Post(f"-# No checks have started on {url}")
        return None

    async def _read_log(self, chat_id: str, url: str, failed: list[_Check]) -> str | None:
        """Return the log of the first failed jobs of GitHub Actions, or None if the privacy rule withholds it."""
        logs = []
        for check in failed[:MAX_NAMED_CHECKS]:
            job = _JOB_ADDRESS.match(check.details_url or "")
            # A check can give any address, and gh would take the user's token there.
            if job and url.startswith(f"https://{job['repository']}/"):
                result = await _run_gh(
                    "run", "view", f"--repo={job['repository']}", f"--job={job['job']}", "--log-failed"
                )
                logs.append(_LOG_PREFIX.sub("", result.words))
        log = "\n".join(logs)
        if len(log) > MAX_OUTPUT_BYTES:
            log = "[The log's start is cut.]\n" + log[-MAX_OUTPUT_BYTES:].partition("\n")[2]
        chat = self._app.directory.find_head(chat_id)
        rule = FileRule(self._app.settings.cursor, chat.workspace, chat.worktree)
        return (await asyncio.to_thread(screen_command, rule, "gh", log)).output
