"""A Cursor that does as a script tells it, and leaves the files that the real one would.

It is written from what is known of Cursor's storage, and shares no code with our reader.

    with ScriptedCursor(user_dir) as cursor:
        chat = cursor.new_chat(name="Fix login")
        chat.prompt("Why does login fail?")
        chat.say("The cookie has expired.")
        chat.finish()

Layouts: C lists chats per workspace, D in one global value, E in a table; F also keeps the bubbles' order in chunks.
"""

from bridge.demo.cursor.chat import ScriptedChat
from bridge.demo.cursor.desktop import DesktopBridge
from bridge.demo.cursor.editor import GLOBAL_LIST, WORKSPACE_LIST, SavedProfile, ScriptedCursor
from bridge.demo.cursor.hooks import Hooks
from bridge.demo.cursor.rows import SECRET

__all__ = [
    "GLOBAL_LIST",
    "SECRET",
    "WORKSPACE_LIST",
    "DesktopBridge",
    "Hooks",
    "SavedProfile",
    "ScriptedChat",
    "ScriptedCursor",
]
