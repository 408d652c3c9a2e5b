"""`include`, `exclude` and `[[projects]]` cover a repository's worktrees."""

import pytest

from tests import needs
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import said, start
from tests.simulators.cursor_worktrees import add_worktree, new_worktree_chat, run_git

SECRET = "The payroll's zebra"


@pytest.fixture
def shop(home):
    needs.program("git")
    return home / "code" / "shop"


async def assert_nothing_left(rig, *others):
    """A chat of another project comes later, and proves that the earlier ones have been looked at."""
    await rig.idle_chat("Open", workspace="/home/dev/blog")
    await rig.polls()
    assert {thread.name for thread in rig.discord.threads.values()} == {"Open", *others}
    assert not any("zebra" in post.text for post in rig.discord.channel.posts)


@pytest.mark.parametrize("layout", [pytest.param("C", marks=pytest.mark.slow), "F"])
async def test_no_chat_in_a_worktree_of_an_excluded_repository_is_posted(rig, shop):
    rig.config["cursor"]["exclude"] = [str(shop)]
    await rig.start()
    folder = add_worktree(shop, rig.home, "fix")
    run_git(shop, "worktree", "add", "--detach", str(rig.home / "side"))
    with rig.cursor.lagging_list():
        for place in (folder, rig.home / "side", folder.with_name("not-made-yet")):
            new_worktree_chat(rig.cursor, place, SECRET).turn(SECRET, SECRET)
        new_worktree_chat(rig.cursor, rig.home / "elsewhere", SECRET, shop).turn(SECRET, SECRET)
        await rig.polls()
    await assert_nothing_left(rig)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["D"])
async def test_nor_while_only_its_window_says_where_it_is(rig, shop):
    rig.config["cursor"]["exclude"] = [str(shop)]
    folder = add_worktree(shop, rig.home, "fix")
    await start(rig)
    async with node_window(str(folder)) as window:
        with rig.cursor.lagging_list():
            chat = rig.cursor.new_chat(str(folder), SECRET)
            window.commands["composer.getOrderedSelectedComposerIds"] = lambda: [chat.id]
            chat.prompt(SECRET)
            await rig.polls(6)
            chat.say(SECRET)
            chat.finish()
            await rig.polls(6)
            assert "shop" not in str((await rig.discord.autocomplete(rig.discord.channel, "new", "project")).choices)
    await assert_nothing_left(rig)


@pytest.mark.slow
async def test_a_worktree_that_is_gone_stays_excluded_in_threads_and_commands(rig, shop):
    rig.config["cursor"]["exclude"] = [str(shop)]
    add_worktree(shop, rig.home, "fix")
    run_git(shop, "worktree", "add", "--detach", str(rig.home / "side"))
    chat = new_worktree_chat(rig.cursor, rig.home / "side", SECRET)
    chat.turn(SECRET, SECRET)
    await start(rig)
    await rig.stop()
    run_git(shop, "worktree", "remove", str(rig.home / "side"))
    await start(rig)
    chat.turn(SECRET, SECRET)
    await assert_nothing_left(rig)
    for command, options in (("chats", {}), ("search", {"query": "zebra"}), ("open", {"chat": chat.id})):
        assert "payroll" not in await said(rig, rig.discord.channel, command, **options)


@pytest.mark.slow
async def test_a_worktree_of_an_included_repository_has_its_channel_and_its_name(rig, shop):
    channel = rig.discord.add_channel("shop")
    rig.config["cursor"]["include"] = [str(shop.parent)]
    rig.config["projects"] = [{"path": str(shop), "channel_id": channel.id}]
    await start(rig)
    new_worktree_chat(rig.cursor, add_worktree(shop, rig.home, "fix-cart"), "Cart").turn("A zebra", "Done")
    thread = await rig.thread("Cart")
    assert thread.parent is channel and "shop · fix-cart" in thread.starter.text
    assert "shop · fix-cart" in await said(rig, thread, "search", query="zebra", project="shop")


@pytest.mark.slow
async def test_a_worktree_can_be_a_project_of_its_own_with_a_channel_or_an_exclusion(rig, shop):
    folder, own, client = add_worktree(shop, rig.home, "fix"), shop.with_name("v2"), rig.home / "clients" / "acme"
    for side in (own, client):
        run_git(shop, "worktree", "add", "--detach", str(side))
    channels = {place: rig.discord.add_channel(place.name) for place in (shop, own)}
    rig.config["projects"] = [{"path": str(place), "channel_id": each.id} for place, each in channels.items()]
    rig.config["cursor"]["exclude"] = [str(client.parent)]
    await rig.start()
    new_worktree_chat(rig.cursor, folder, SECRET, client).turn(SECRET, SECRET)
    _, thread = await rig.idle_chat("V2", workspace=str(own))
    assert thread.parent is channels[own]
    await assert_nothing_left(rig, "V2")
