"""Steps that the tests of headless chats share."""

import subprocess
from contextlib import asynccontextmanager

from bridge.daemon.app import KINDS
from bridge.demo.cursor.cli import ScriptedCli
from tests.daemon.discord.using import checked
from tests.needs import ROOT, program
from tests.simulators.memory.rig import open_memory_rig
from tests.simulators.rig import open_rig

ANY_MAKE = str(ROOT / "tests" / "simulators" / "other_makes.py")


def add_cli(rig, **habits):
    """Give any rig the scripted CLI, and a project to start agents in."""
    rig.cli, rig.project = ScriptedCli(rig.home, ANY_MAKE, session_seconds=0, **habits), rig.home / "code" / "shop"
    rig.cli.install()
    rig.project.mkdir(parents=True)
    rig.config["projects"] = [{"path": str(rig.project), "channel_id": rig.discord.channel_id}]
    rig.wait(agent_quiet=0.1)


def add_agent(rig, name, make, **env):
    """Name a stand-in of that make in the config, with a home of its own."""
    home = rig.home / make
    cli = ScriptedCli(home, ANY_MAKE, session_seconds=0, make=make)
    rig.config.setdefault("agents", {})[name] = {"command": [*cli.command, "acp"], "env": {"HOME": str(home), **env}}
    return cli


@asynccontextmanager
async def open_headless_rig(home):
    async with open_memory_rig(home) as rig:
        add_cli(rig)
        rig.kinds, rig.config["cursor"] = KINDS, {}
        yield rig


@asynccontextmanager
async def open_rig_with_cli(home):
    """A daemon that can be killed, with the scripted CLI and a scripted Cursor whose chats nothing reaches."""
    async with open_rig(home, desktop=False) as rig:
        add_cli(rig)
        rig.config["delivery"]["routes"] = ["desktop", "hook"]
        rig.wait(name_wait=0.2)
        yield rig
        print(rig.log)


async def start(rig):
    await rig.start()
    await rig.discord.until(lambda: rig.discord.commands.get(rig.discord.guild_id))


async def ask_new(rig, prompt, **options):
    return checked(await rig.discord.command(rig.discord.channel, "new", prompt=prompt, **options))


def linked_thread(rig, text):
    assert "<#" in text, text
    return rig.discord.threads[int(text.rpartition("<#")[2].partition(">")[0])]


async def new_chat(rig, prompt, **options):
    return linked_thread(rig, await ask_new(rig, prompt, **options))


async def ended(rig, thread, count=1, ending="finished"):
    """The notice of the thread's turn that is that many to end so."""
    icon = {"finished": "🏁", "failed": "⚠️", "stopped": "⏹️"}[ending]

    def find():
        notices = [post for post in thread.posts if f"{icon} **" in post.content[:40]]
        return notices[count - 1] if len(notices) >= count else None

    return await rig.discord.until(find)


async def idle_chat(rig, prompt="Hello", **options):
    thread = await new_chat(rig, prompt, **options)
    await ended(rig, thread)
    return thread


async def answer(rig, thread, text):
    """A post of the agent's. The first prompt, which is quoted, holds its script's words too."""
    return await rig.discord.until(
        lambda: next((p for p in thread.posts if text in p.text and p.text[0] not in "-<"), None)
    )


async def deliver(rig, thread, text, **options):
    message = rig.discord.say(thread, text, **options)
    await rig.reaction(message, "✅")
    return message


def git(folder, *arguments):
    identity = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
    command = [program("git"), *identity, "-C", str(folder), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def make_repository(folder):
    (folder / "README.md").write_text("Shop\n")
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Begin"]):
        git(folder, *arguments)
