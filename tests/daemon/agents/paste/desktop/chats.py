"""What a route may ask about Cursor, answered from memory."""

from dataclasses import replace

from bridge.base.head import ChatHead
from bridge.base.model import Ask, Bubble, ChatView, Entry, ToolUse


class ChatsInMemory:
    def __init__(self):
        self.views = {}
        self.focused = {}
        self.before_view = lambda: None

    def add(self, chat_id="chat-1", workspace="/home/dev/shop"):
        """A chat whose turn is over, in front in its window."""
        head = ChatHead(chat_id, workspace=workspace)
        entries = (
            Entry("1", "user", Bubble("1", "user", "Hi")),
            Entry("2", "assistant", Bubble("2", "assistant", "Yes")),
        )
        self.views[chat_id] = ChatView(head, "", entries, prompts=((0, "1"),), status="completed")
        self.focused[workspace] = chat_id
        return head

    def change(self, chat, **fields):
        self.views[chat.id] = replace(self.views[chat.id], **fields)

    def ask_approval(self, chat):
        call = ToolUse("call", "run_terminal_command_v2", "shell", "running", ask=Ask("approval", "rm -r build", True))
        entry = Entry("3", "assistant", Bubble("3", "assistant", tools=(call,)))
        self.change(chat, entries=(*self.views[chat.id].entries, entry), status="running")

    async def view(self, chat_id):
        if waiting := self.before_view():
            await waiting
        return self.views.get(chat_id)

    async def focused_chat(self, workspace):
        return self.focused.get(workspace)
