"""The docs keep up with the product: their links lead somewhere, and nothing that a user can type is left out."""

import re
import tomllib
from functools import cache
from typing import get_origin
from urllib.parse import unquote

import discord
import pytest
from markdown_it import MarkdownIt
from pydantic import BaseModel

from bridge.cli.main import COMMANDS
from bridge.daemon.discord.commands import chats
from bridge.daemon.discord.commands.naming import resolve_chat
from bridge.daemon.discord.commands.tree import Tree
from bridge.daemon.settings import ProjectSettings, Settings
from tests.daemon.discord.using import said
from tests.needs import ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
MANUAL, DEV_PAGES = sorted(DOCS.glob("*.md")), sorted(DOCS.glob("dev/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL, *DEV_PAGES]


def render(page):
    return MarkdownIt("commonmark").enable("table").render(page.read_text(encoding="utf-8"))


@cache
def list_anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"<h\d>(.*)</h\d>", render(page))
    return [re.sub(r"<.*?>|&\w+;|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def list_links(page):
    """The relative ones, including those of pictures."""
    links = re.findall(r'<(?:a href|img src)="([^"]*)"', render(page))
    return [unquote(link) for link in links if not re.match(r"\w+:", link)]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def list_missing_paths(text):
    """The project's files, folders and runnable modules that a text names, and that do not exist."""
    paths = re.findall(r"(?<![\w./~-])(?:bridge|tests|benchmarks|docs|\.ci)/[\w./-]*[\w/]", text)
    modules = re.findall(r"python -m ((?:bridge|tests|benchmarks)[\w.]*\w)", text)
    paths += [module.replace(".", "/") + ".py" for module in modules]
    return [path for path in paths if not (ROOT / path).exists()]


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## A reply's `states`\n[a](#a-replys-states) [b](a.md#gone) [c](b.md) [d](https://example.com) `[e](code)`\n\n"
        '<img src="c.png">\n\n```\n# gone\n```\n'
    )
    assert [link for link in list_links(page) if not leads_somewhere(page, link)] == ["a.md#gone", "b.md", "c.png"]


def test_every_link_leads_somewhere():
    assert [(page.name, link) for page in PAGES for link in list_links(page) if not leads_somewhere(page, link)] == []


def test_each_readme_links_to_all_of_its_pages():
    for readme, pages in [(README, MANUAL), (DOCS / "dev" / "README.md", DEV_PAGES)]:
        linked = {readme.parent / link.partition("#")[0] for link in list_links(readme)}
        assert set(pages) - linked - {readme} == set()


def test_a_missing_source_path_is_noticed():
    text = "`bridge/errors.py`, `bridge/gone/`, `~/.cursor-bridge/host` and `python -m benchmarks.gone --fast`."
    assert list_missing_paths(text) == ["bridge/gone/", "benchmarks/gone.py"]


def test_every_source_path_that_a_page_names_exists():
    assert [(page.name, path) for page in PAGES for path in list_missing_paths(page.read_text("utf-8"))] == []


def test_the_changelog_begins_with_the_present_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert re.findall(r"<h2>(.*)</h2>", render(ROOT / "CHANGELOG.md"))[0] == version


def test_every_page_that_the_program_names_exists():
    sources = [ROOT / "config.example.toml", *ROOT.glob("bridge/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_table_of_slash_commands_has_each_one_with_its_options():
    commands = Tree(discord.Client(intents=discord.Intents.none()), app=None).get_commands()
    usages = {
        " ".join([f"/{command.name}", *(p.name if p.required else f"[{p.name}]" for p in command.parameters)])
        for command in commands
    }
    assert set(re.findall(r"<td><code>(/.*?)</code></td>", render(DOCS / "guide.md"))) == usages


async def test_the_slash_command_for_contributors_works_as_printed(memory_rig, monkeypatch):
    example = re.findall(r"```py\n(.*?)```", (DOCS / "dev" / "extending.md").read_text("utf-8"), re.S)[0]
    names = {**vars(chats), "resolve_chat": resolve_chat}
    monkeypatch.setattr(chats, "register", lambda tree, app: exec(example, {**names, "tree": tree, "app": app}))
    await memory_rig.start()
    await memory_rig.discord.until(lambda: memory_rig.discord.commands.get(memory_rig.discord.guild_id))
    _, thread = await memory_rig.idle_chat()
    assert await said(memory_rig, thread, "folder") == "/home/dev/shop"


def test_every_command_of_the_program_is_shown():
    text = "".join(page.read_text(encoding="utf-8") for page in [README, *MANUAL])
    names = [name for group in COMMANDS.values() for name in group]
    assert [name for name in names if not re.search(rf"cursor-bridge {name}\b", text)] == []


def test_every_config_key_is_explained():
    page = (DOCS / "configuration.md").read_text(encoding="utf-8")
    wanted = [f"\n{key} = " for key in ProjectSettings.model_fields]
    for section, field in Settings.model_fields.items():
        is_table = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        if is_table:
            wanted += [f"`{section}.{key}`" for key in field.annotation.model_fields]
        elif get_origin(field.annotation) is dict:
            wanted.append(f"[{section}.NAME]")
        else:
            wanted.append(f"[[{section}]]")
    assert [each for each in wanted if each not in page] == []


@pytest.mark.slow
def test_the_picture_of_a_thread_can_be_remade(tmp_path):
    from tests.thread_picture import draw_thread  # Its libraries are slow to load, and no other test here needs them.

    shown = draw_thread(tmp_path / "thread.png")
    for text in ("Worked for 4m", "should get through until", "✅", "needs your approval", "Approve"):
        assert text in shown
    assert (tmp_path / "thread.png").stat().st_size < 100_000
