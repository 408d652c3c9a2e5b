"""Small steps that the tests of commands share."""

import time

from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.daemon.mirror.overview import MARK
from bridge.demo.cursor import Hooks

SHOP, BLOG, PRIVATE = "/home/dev/shop", "/home/dev/blog", "/home/dev/payroll"
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
CANCEL, CREATE = "composer.cancelChat", "composer.createNew"
ACCEPT, REJECT = "composer.acceptPendingFromNotification", "composer.rejectPendingFromNotification"


async def start(rig, prelude=""):
    """Until the commands are registered and Cursor has been read."""
    await (rig.start(prelude=prelude) if prelude else rig.start())  # the rig in memory takes none
    await rig.discord.until(lambda: rig.discord.commands.get(rig.discord.guild_id))
    await rig.polls(0)


async def restart(rig, prelude=""):
    await rig.stop(kill=True)
    await start(rig, prelude)


def old_chat(rig, name, workspace=SHOP, prompt="Hello", answer="Hi", days=30):
    """From before the first start, so that it has no thread."""
    with rig.cursor.back_at(time.time() - days * 86400):
        chat = rig.cursor.new_chat(workspace, name)
        chat.turn(prompt, answer)
    return chat


async def with_button(rig, thread, label, text=""):
    return await rig.discord.until(
        lambda: next((post for post in thread.posts if label in post.buttons and text in post.text), None)
    )


async def running_chat(rig, name="Fix login", workspace=SHOP):
    chat = rig.cursor.new_chat(workspace, name)
    chat.prompt("Go")
    chat.say("On it.")
    thread = await rig.thread(name)
    return chat, thread, await rig.post(thread, "**Working**")


def use_tool_hooks(rig):
    """Install the hooks and have Cursor run them around each approval, without which there is no Approve."""
    install_hooks()
    hooks = Hooks()
    hooks.reports_rejections = True
    hooks.attach(rig.cursor)


async def waiting_chat(rig, command="rm -r build"):
    use_tool_hooks(rig)
    chat, thread, _ = await running_chat(rig)
    chat.ask_approval(command)
    return chat, thread, await with_button(rig, thread, "Approve")


async def said(rig, where, name, /, **options):
    """The text of a command's answer, which must be in time, private, and mention nobody."""
    return checked(await rig.discord.command(where, name, **options))


def checked(interaction):
    assert not interaction.expired
    assert interaction.ephemeral
    assert not any(a.mentions or a.mention_everyone or a.mention_roles for a in interaction.answers)
    return interaction.text


def overviews(rig, channel=None):
    channel = channel or rig.discord.channel
    places = [channel, *(thread for thread in rig.discord.threads.values() if thread.parent is channel)]
    return [post for place in places for post in place.posts if post.content.endswith(MARK)]


async def overview_with(rig, text, channel=None):
    return await rig.discord.until(lambda: next((post for post in overviews(rig, channel) if text in post.text), None))
