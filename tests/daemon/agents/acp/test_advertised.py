"""An agent's own commands, options and usage: how they are read, and how they reach a thread."""

import json
import math

import pytest

from bridge import analyze_session
from bridge.base.head import ChatHead
from bridge.base.usage import describe_usage
from bridge.cursor.layouts.headless import AgentCommand, HeadlessRecord
from bridge.daemon.agents.acp.advertised import MAX_COMMANDS, apply_usage, read_commands, read_options
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.discord.commands.advertised import describe_command, rank_commands, write_command
from bridge.daemon.replies import states
from bridge.daemon.replies.notes import note_for
from bridge.daemon.replies.states import Reply, ReplyContent
from bridge.errors import BridgeError
from bridge.history.analysis import ReportedUsage
from tests.daemon.agents.acp.rigging import answer, ended, idle_chat, new_chat, open_rig_with_cli, start
from tests.daemon.discord.using import TOKEN, checked, restart, with_button

REVIEW = AgentCommand("review", "Look over the changes", "[branch]")
COMMANDS = (AgentCommand("code-review"), AgentCommand("audit", "Review the licences"), REVIEW)
ADVERTISED = [
    {"name": "compact", "description": "Summarize the chat", "input": {"hint": "<focus>"}},
    {"name": "team/deploy", "description": f"Deploy with {TOKEN}"},
    *({"name": f"skill-{number}-{'x' * 120}", "description": "word " * 100} for number in range(300)),
]


def usd(amount):
    return {"amount": amount, "currency": "USD"}


def report(*updates):
    chat_record = HeadlessRecord(ChatHead("chat"), "")
    for update in updates:
        apply_usage(chat_record, update)
    return chat_record.usage


@pytest.mark.parametrize(
    ("updates", "footer"),
    [
        ([{"used": 82_000, "size": 200_000, "cost": usd(0.23)}], "41% context · $0.23"),
        ([{"used": 10, "size": 200_000, "cost": usd(0.001)}], "<1% context · <$0.01"),
        ([{"used": 5, "size": 10, "cost": usd(0)}], "50% context"),
        ([{"used": 5, "size": 0, "cost": {"amount": 1200, "currency": "eur"}}], "1,200.00 EUR"),
        ([{"cost": usd(1)}, {"cost": usd(3)}, {"used": 1, "size": 10}], "10% context · $3.00"),
        ([{"cost": usd(3)}, {"cost": usd(1)}, {"cost": usd(2)}], "at least $4.00"),
        ([{}], ""),
    ],
)
def test_only_reported_figures_are_shown(updates, footer):
    usage = report(*updates)
    assert describe_usage(usage) == footer and not usage.has_bad_figure


@pytest.mark.parametrize("figure", [-1, math.nan, math.inf, 10**400, "12", True, [1]], ids=lambda each: str(each)[:5])
def test_an_absurd_figure_is_left_out_and_the_others_stay(figure):
    for update, footer in (
        ({"used": figure, "size": 10, "cost": usd(1)}, "$1.00"),
        ({"used": 5, "size": figure, "cost": usd(1)}, "$1.00"),
        ({"used": 5, "size": 10, "cost": usd(figure)}, "50% context"),
        ({"used": 5, "size": 10, "cost": {"amount": 1, "currency": figure}}, "50% context"),
        ({"used": 11, "size": 10}, ""),
    ):
        usage = report(update)
        assert describe_usage(usage) == footer and usage.has_bad_figure


def test_a_total_that_has_fallen_is_a_lower_bound_in_stats_too():
    reported = ReportedUsage()
    reported.add(report({"cost": usd(3)}, {"cost": usd(1)}))
    assert reported.describe_cost() == "at least $3.00"


@pytest.mark.parametrize("prompt", ["/team/deploy", "/team/deploy now", "/team/deploy\nnow", "/compact"])
def test_a_listed_command_of_any_shape_and_an_unlisted_one_count_as_commands(prompt):
    chat = HeadlessChat(HeadlessRecord(ChatHead("chat"), ""), float, lambda *_: None, str)
    chat.take_commands({"availableCommands": [{"name": "team/deploy"}]})
    assert chat.is_command(prompt) and not chat.is_command("/etc/hosts is wrong") and not chat.is_command("")


def test_malformed_and_repeated_commands_are_left_out_and_a_flood_is_cut():
    listed = [{"name": "/go", "description": 7}, {"name": "go"}, {"name": "two words"}, {"name": None}, "stop"]
    assert read_commands({"availableCommands": listed}) == (AgentCommand("go"),)
    flood = [{"name": f"c{number}"} for number in range(2 * MAX_COMMANDS)]
    assert len(read_commands({"availableCommands": flood})) == MAX_COMMANDS


def test_options_are_those_with_choices_other_than_model_and_mode():
    levels = [{"group": "all", "options": [{"value": "low", "name": "Low"}, {"value": "high"}]}]
    listed = [
        {"id": "llm", "category": "model", "options": levels},
        {"id": "effort", "name": "Effort", "currentValue": "low", "options": levels},
        {"id": "beta", "type": "boolean", "currentValue": True},
    ]
    (option,) = read_options({"configOptions": listed})
    assert (option.id, option.current_name, option.choices) == ("effort", "Low", {"low": "Low", "high": "high"})


def test_a_name_that_starts_with_the_typed_text_comes_first_and_a_description_last():
    assert [each.name for each in rank_commands(COMMANDS, "/Rev")] == ["review", "code-review", "audit"]


@pytest.mark.parametrize(
    ("typed", "arguments"), [("review", " main"), ("/Review main", ""), (describe_command(REVIEW), "main")]
)
def test_a_command_is_its_name_and_the_users_arguments_and_nothing_else(typed, arguments):
    assert write_command(COMMANDS, typed, arguments) == "/review main"


def test_a_part_of_a_name_runs_nothing():
    with pytest.raises(BridgeError, match=r"no command `/aud`\. The nearest are `/audit`"):
        write_command(COMMANDS, "aud", "")


def test_continue_never_puts_a_command_into_its_summary():
    reply = Reply(1, "chat", ReplyContent("/compact", is_command=True), 0)
    stuck = states.set_hold(reply, "obstacle", "The agent is gone.", can_continue=True)
    assert states.mark_continuing(stuck) == stuck
    assert [button.action for button in note_for(stuck).posts[0].buttons] == ["discard"]


async def send_command(rig, thread, name, **options):
    """Use `/command`, and return the message that stands for it in the thread."""
    assert "The agent gets" in checked(await rig.discord.command(thread, "command", name=name, **options))
    return next(post for post in reversed(thread.posts) if post.content.startswith("🧑"))


async def test_a_command_among_hundreds_is_found_and_goes_alone_between_other_replies(rig):
    rig.cli.behave(commands=ADVERTISED)
    await start(rig)
    thread = await new_chat(rig, "!wait go")
    offered = (await rig.discord.autocomplete(thread, "command", "name")).choices
    assert len(offered) == 25 and offered[0] == {"name": "/compact <focus> · Summarize the chat", "value": "compact"}
    (deploy,) = (await rig.discord.autocomplete(thread, "command", "name", "deploy")).choices
    assert TOKEN not in deploy["name"]
    (skill,) = (await rig.discord.autocomplete(thread, "command", "name", "skill-299")).choices
    refusal = checked(await rig.discord.command(thread, "command", name="nope", arguments="my words"))
    assert "lists no command `/nope`" in refusal and "/nope my words" in refusal

    await rig.reaction(rig.discord.say(thread, "Before"), "⏳")
    message = await send_command(rig, thread, deploy["value"], arguments="to staging")
    last = rig.discord.say(thread, "After")
    await rig.reaction(last, "⏳")
    rig.cli.release("go")
    await rig.reaction(message, "✅")
    await rig.reaction(last, "✅")
    await rig.reaction(await send_command(rig, thread, skill["value"]), "✅")
    assert rig.cli.prompts[1:] == ["Before", "/team/deploy to staging", "After", f"/{ADVERTISED[-1]['name']}"]
    assert not any("> /team/deploy" in post.text for post in thread.posts)  # as a prompt from the desk is quoted


async def test_usage_is_in_the_footer_and_stats_and_analyze_have_the_same_figures(rig):
    await start(rig)
    figures = json.dumps({"used": 8671, "size": 10_000, "cost": usd(0.23)})
    thread = await idle_chat(rig, f"!title Count\n!say Done\n!usage {figures}")
    await rig.discord.until(lambda: any("87% context · $0.23" in post.text for post in thread.posts))
    await answer(rig, thread, "context is 87% full")
    stats = checked(await rig.discord.command(thread, "stats"))
    assert "Context: 87% full, 8,671 of 10,000 tokens\nCost: $0.23" in stats
    usage = analyze_session("Count").context_usage
    assert (usage.peak.tokens, usage.peak.basis, usage.limit) == (8671, "recorded", 10_000)
    assert usage.reported.cost == {"USD": 0.23}
    assert "listed no commands" in checked(await rig.discord.command(thread, "command", name="compact"))
    assert "listed no options" in checked(await rig.discord.command(thread, "option"))


@pytest.mark.slow
async def test_a_command_waits_behind_a_request_and_goes_once_after_a_crash(home):
    async with open_rig_with_cli(home) as rig:
        rig.cli.behave(commands=ADVERTISED[:1])
        await start(rig)
        thread = await new_chat(rig, "!run make")
        await with_button(rig, thread, "Approve")
        message = await send_command(rig, thread, "compact")
        await answer(rig, thread, "the agent waits for your approval")
        assert not rig.cli.list_events("choice")

        await restart(rig)
        await ended(rig, thread, ending="failed")
        assert (await rig.discord.autocomplete(thread, "command", "name")).choices
        await rig.discord.press(await with_button(rig, thread, "Send anyway"), "Send anyway")
        await rig.reaction(message, "✅")
        await ended(rig, thread)
        assert rig.cli.prompts == ["!run make", "/compact"]
