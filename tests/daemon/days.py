"""The daemon in this process with its real sources and routes, the installed hooks, and clocks that a test moves."""

from contextlib import asynccontextmanager

from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.daemon.app import KINDS
from bridge.demo.cursor import Hooks, ScriptedCursor
from tests.simulators.memory.rig import open_memory_rig


@asynccontextmanager
async def open_day(home, steering=False):
    """There is no display, no Desktop Bridge and no companion."""
    install_hooks(steering)
    async with open_memory_rig(home) as rig, Hooks() as hooks:
        with ScriptedCursor(home / "User", clock=rig.clock.now) as rig.cursor:
            rig.kinds, rig.config["cursor"] = KINDS, {"data_path": str(rig.cursor.user_dir)}
            rig.allow_for_slow_hooks()
            yield rig, hooks


def pass_time(rig, seconds):
    rig.clock.ahead += seconds
    rig.discord.clock.advance(seconds)


async def begin_chat(rig, hooks, name, workspace="/home/dev/shop"):
    chat = rig.cursor.new_chat(workspace, name)
    await hooks.prompt(chat, f"Please see to: {name}")
    chat.say("On it.")
    thread = await rig.thread(name)
    await rig.post(thread, "On it.")
    return chat, thread


async def end_turn(rig, hooks, chat, thread, words="Done.", status="completed"):
    """Until the thread says that a reply would get through."""

    def count_notices():
        return sum("get through until" in text for text in thread.texts)

    before = count_notices()
    chat.say(words)
    hooks.finish(chat, status)
    await rig.discord.until(lambda: count_notices() > before)
