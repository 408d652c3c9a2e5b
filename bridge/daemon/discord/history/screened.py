"""A stored chat as Discord may see it: what `daemon/project/withholding.py` does to a thread, done to history.

It also lacks the prompts and the title whose words were taken back.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ToolUse
from bridge.cursor.context.attached import attachments
from bridge.cursor.context.chat import ChatContext
from bridge.cursor.context.types import (
    AttachedText,
    CodeChange,
    Content,
    FullMessage,
    FullToolCall,
    MessageContext,
    Rule,
)
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.project.withholding import (
    WITHHELD,
    follow_shell,
    is_withheld_file,
    is_withheld_output,
    names_withheld_file,
    withhold_calls,
    withhold_subject,
)
from bridge.daemon.replies.notes import TakenBack
from bridge.daemon.settings import CursorSettings
from bridge.history.folding import Fold
from bridge.history.full_chat import FullChat

WITHHELD_NOTE = "withheld"


class ScreenedChat(FullChat):
    """A chat without its private files and taken-back words, which /export, /diff and /stats read in its place."""

    def __init__(self, chat: FullChat, settings: CursorSettings, taken_back: TakenBack) -> None:
        super().__init__(chat.profile, chat.stored, chat.config)
        self._rule = FileRule(settings, chat.head.workspace, chat.head.worktree)
        self._taken_back = taken_back
        if chat.head.name:
            self.head = replace(chat.head, name=taken_back.screen_title(chat.head.id, chat.head.name))
        self._shell_folder = ""  # where the messages so far have left the agent's shell

    def read(self) -> tuple[ChatContext, Iterator[FullMessage]]:
        self._shell_folder = ""
        context, messages = super().read()
        return context, map(self._screen_message, self._screen_prompts(messages))

    def _screen_prompts(self, messages: Iterable[FullMessage]) -> Iterator[FullMessage]:
        for index, message in enumerate(messages):
            if message.type == "user" and (text := message.content.text):
                shown = self._taken_back.screen_prompt(self.head.id, message.id, text, is_first=index == 0)
                if shown != text:
                    message.content = Content(shown)
            yield message

    def list_rules(self, context: ChatContext) -> list[Rule]:
        rules = [rule for rule in context.rules() if not self._rule.is_excluded(rule.path)]
        for rule in rules:
            if is_withheld_file(self._rule, rule.path):
                rule.content, rule.note = None, WITHHELD_NOTE
        return rules

    def _screen_message(self, message: FullMessage) -> FullMessage:
        """Take what is private out of a message, in place. Calls and changes keep the indexes that `parts` uses."""
        uses = list(map(_to_tool_use, message.tool_calls))
        shown = withhold_calls(self._rule, uses, self._shell_folder)
        self._shell_folder = follow_shell(self._shell_folder, uses)
        for call, use in zip(message.tool_calls, shown, strict=True):
            call.tool, call.subject, call.files = use.name, use.subject, list(use.files)
            call.input, call.output, call.error = dict(use.params), use.result, use.error
        for change in message.code_changes:
            self._screen_change(change)
        message.checkpoint_files = self._drop_excluded(message.checkpoint_files)
        if context := message.context:
            before = msgspec.to_builtins(context)
            self._screen_context(context)
            if msgspec.to_builtins(context) != before:
                message.attachments = attachments(context)
                message.content.rich_text = None  # its mentions hold the same attachments
        return message

    def _screen_change(self, change: CodeChange) -> None:
        if is_withheld_file(self._rule, change.file):
            change.diff, change.note = None, WITHHELD_NOTE
        if self._rule.is_excluded(change.file):
            change.file = WITHHELD

    def _screen_context(self, context: MessageContext) -> None:
        rule = self._rule
        context.files = [file for file in context.files if not rule.is_excluded(file.path)]
        for file in context.files:
            if is_withheld_file(rule, file.path):
                file.content = WITHHELD  # with none, the export would read it from the disk
        context.folders = [folder for folder in context.folders if not rule.is_excluded(folder.path)]
        for folder in context.folders:
            folder.entries = [name for name in folder.entries if not rule.is_excluded(f"{folder.path}/{name}")]
        context.images = [image for image in context.images if not (image.path and rule.is_excluded(image.path))]
        context.rules = self._drop_excluded(context.rules)
        for commit in context.git_commits:
            if commit.diff and is_withheld_output(rule, commit.diff):
                commit.diff = WITHHELD
        context.terminal_selections = list(map(self._screen_terminal, context.terminal_selections))

    def _screen_terminal(self, selection: AttachedText) -> AttachedText:
        """Withhold terminal text if its commands name a private file, or its output shows one."""
        if names_withheld_file(self._rule, selection.text) or is_withheld_output(self._rule, selection.text):
            return AttachedText(WITHHELD)
        return selection

    def _drop_excluded(self, paths: list[str]) -> list[str]:
        return [path for path in paths if not self._rule.is_excluded(path)]


class SearchScreen:
    """Limits what /search may look in. Of a call, a search reads only the name, the subject and the files."""

    def __init__(self, settings: CursorSettings, taken_back: TakenBack) -> None:
        self._settings, self._taken_back = settings, taken_back

    def describe(self, head: ChatHead) -> str:
        """Return a text that changes whenever the screen would treat this chat differently."""
        return repr((self._settings.exclude, self._taken_back.describe(head.id), self.screen_head(head).name))

    def screen_head(self, head: ChatHead) -> ChatHead:
        """Return a chat's head without a title that was taken back."""
        return replace(head, name=head.name and self._taken_back.screen_title(head.id, head.name))

    def apply(self, head: ChatHead, messages: Iterator[Fold]) -> Iterator[Fold]:
        """Yield a chat's messages without taken-back prompts, and without calls' private subjects."""
        rule = FileRule(self._settings, head.workspace, head.worktree)
        shell_folder = ""

        def screen(bubble: Bubble) -> Bubble:
            nonlocal shell_folder
            tools = tuple(withhold_subject(rule, call, shell_folder) for call in bubble.tools)
            shell_folder = follow_shell(shell_folder, bubble.tools)
            return replace(bubble, tools=tools)

        for index, message in enumerate(messages):
            if message.role == "user":
                message = replace(message, lead=screen_prompt(self._taken_back, head.id, message.lead, index))
            elif message.calls:
                message = replace(message, lead=screen(message.lead), calls=list(map(screen, message.calls)))
            yield message


def screen_prompt(taken_back: TakenBack, chat_id: str, prompt: Bubble, index: int) -> Bubble:
    """Return the prompt at that place in a chat without the words that were taken back."""
    return replace(prompt, text=taken_back.screen_prompt(chat_id, prompt.id, prompt.text, is_first=index == 0))


def _to_tool_use(call: FullToolCall) -> ToolUse:
    files = tuple(call.files)
    return ToolUse(call.id, call.tool, call.kind, call.status, call.subject, call.input, call.output, call.error, files)
