"""A job done from the phone with each real agent: approvals, redirection, questions, Stop and a restart."""

import pytest

from bridge.daemon.agents.acp.route import LOST_PAST
from bridge.daemon.mirror import notices
from bridge.daemon.replies import presses
from tests.daemon.agents.acp.real.rigging import start_chat, wait_until_prompted
from tests.daemon.agents.acp.real.steps import (
    ask,
    create_ticket,
    edit_file,
    fail,
    hang,
    present_plan,
    question,
    read_file,
    run,
    run_in_background,
    say,
    write_file,
)
from tests.daemon.agents.acp.rigging import answer, deliver, ended, start
from tests.daemon.discord.using import checked, with_button

pytestmark = pytest.mark.slow

# opencode gives its model no tool for a question, a plan or a background command.
without_opencode = pytest.mark.parametrize("agent_name", ["claude", "qwen"])

FAILING_TESTS = "sh -c 'echo 1 failed; exit 3'"
TARGET = question("Which target?", "Staging", "Production", "Laptop")
LASTING_OPTION = {
    "claude": "Yes, allow all edits during this session",
    "opencode": "Always allow",
    "qwen": "Allow All Edits",
}
BUILD_OPTION = {"claude": "Build", "qwen": "Yes, and manually approve edits"}


async def settle(rig, request, label, outcome):
    """Press a request's button, and wait until the request itself says what became of it."""
    await rig.discord.press(request, label)
    await rig.discord.until(lambda: outcome in request.text and label not in request.buttons)


async def approve(rig, thread, text):
    await settle(rig, await with_button(rig, thread, "Approve", text), "Approve", "Approved")


async def test_an_edit_and_a_failing_command_wait_behind_requests_that_read_well(rig, model, agent_name):
    cart = rig.project / "cart.py"
    cart.write_text("items = []\ntotal = 0\n")
    change = edit_file(cart, "total = 0", "total = sum(items)\ncount = len(items)")
    steps = read_file(cart), change, run(FAILING_TESTS), say("One test still fails.")
    thread = await start_chat(rig, model, "Fix the total", *steps)

    request = await with_button(rig, thread, "Approve", "cart.py")
    assert set(request.buttons) == {"Approve", "Reject", LASTING_OPTION[agent_name]}
    assert "+2 −1" in request.text and "```diff" in request.text
    assert "-total = 0\n+total = sum(items)\n+count = len(items)\n" in request.text
    assert cart.read_text() == "items = []\ntotal = 0\n"
    await settle(rig, request, "Approve", "Approved")

    await approve(rig, thread, FAILING_TESTS)
    await answer(rig, thread, "One test still fails.")
    await ended(rig, thread)
    assert cart.read_text() == "items = []\ntotal = sum(items)\ncount = len(items)\n"
    await rig.post(thread, "s · 3 tool calls, 1 failed")
    assert len([post for post in thread.posts if not post.system]) <= 6


async def test_a_write_over_a_file_shows_what_is_lost_and_once_rejected_changes_nothing(rig, model, agent_name):
    notes = rig.project / "notes.txt"
    notes.write_text("Uncommitted work\n")
    steps = read_file(notes), write_file(notes, "Empty\n"), say("I have left it alone.")
    thread = await start_chat(rig, model, "Tidy the notes", *steps)

    request = await with_button(rig, thread, "Reject", "notes.txt")
    assert "-Uncommitted work\n+Empty\n" in request.text
    await settle(rig, request, "Reject", "Rejected")
    notice = await ended(rig, thread)
    await rig.polls()
    assert notes.read_text() == "Uncommitted work\n"
    assert not any("Changed" in text for text in thread.texts)
    # Claude's model goes on after a rejection, and the others end their turn.
    assert ("left it alone" if agent_name == "claude" else notices.ENDED_ON_REJECTION) in notice.text


async def test_an_mcp_request_names_its_tool_and_shows_its_arguments(rig, model):
    thread = await start_chat(rig, model, "File a bug", create_ticket("Total is wrong"), say("It is filed."))
    request = await with_button(rig, thread, "Approve", "Total is wrong")
    assert "create_ticket" in request.text.replace("\\", "")
    await settle(rig, request, "Approve", "Approved")
    await answer(rig, thread, "It is filed.")
    assert "Created ticket: Total is wrong" in model.conversation


async def test_writing_at_a_request_rejects_it_and_the_words_go_next(rig, model):
    model.script("No, use mkdir instead", run("mkdir out"), say("Made the folder."))
    thread = await start_chat(rig, model, "Make room for the output", run("touch out"), say("Dropping."))
    request = await with_button(rig, thread, "Approve", "touch out")

    await deliver(rig, thread, "No, use mkdir instead")
    await rig.discord.until(lambda: "Rejected" in request.text and "Reject" not in request.buttons)
    await approve(rig, thread, "mkdir out")
    await answer(rig, thread, "Made the folder.")
    assert (rig.project / "out").is_dir()
    assert model.conversation.count("No, use mkdir instead") == 1
    assert not any("Dropping." in text for text in thread.texts)


@without_opencode
async def test_a_question_is_answered_by_button_or_by_writing(rig, model):
    thread = await start_chat(rig, model, "Deploy it", ask(TARGET), say("Deploying there."))
    request = await with_button(rig, thread, "2. Production", "Which target?")
    assert "Approve" not in request.buttons
    await settle(rig, request, "2. Production", "Production")
    await answer(rig, thread, "Deploying there.")
    await ended(rig, thread)
    assert "Production" in model.last_tool_result and "Staging" not in model.last_tool_result

    model.script("Deploy a copy", ask(TARGET), say("Copying there."))
    await deliver(rig, thread, "Deploy a copy")
    await with_button(rig, thread, "1. Staging")
    await deliver(rig, thread, "The Pi in the attic")
    await answer(rig, thread, "Copying there.")
    assert "The Pi in the attic" in model.last_tool_result
    assert model.conversation.count("The Pi in the attic") == 1


@without_opencode
async def test_several_questions_are_answered_in_a_form(rig, model):
    extras = question("Which extras?", "Lid", "Box", "Bag", multiple=True)
    thread = await start_chat(rig, model, "Ship it", ask(TARGET, extras), say("Shipping."))
    opener = await rig.discord.press(await with_button(rig, thread, "Answer"), "Answer")
    await rig.discord.submit(opener, {"Which target?": "3. Laptop", "Which extras?": ["1. Lid", "3. Bag"]})
    await answer(rig, thread, "Shipping.")
    assert "Laptop" in model.last_tool_result and "Lid, Bag" in model.last_tool_result


@without_opencode
async def test_a_plan_is_markdown_and_is_built_in_the_same_turn(rig, model, agent_name):
    plan = "# Fix the total\n\n1. Edit `cart.py`\n2. Run the tests"
    steps = *present_plan(plan), run("touch built"), say("It is built.")
    thread = await start_chat(rig, model, "Plan the fix", *steps, mode="plan")
    request = await with_button(rig, thread, BUILD_OPTION[agent_name])
    assert "1. Edit `cart.py`\n2. Run the tests" in request.text and "```" not in request.text

    await rig.discord.press(request, BUILD_OPTION[agent_name])
    await approve(rig, thread, "touch built")  # so the agent was not switched to a mode that no longer asks
    await answer(rig, thread, "It is built.")
    await ended(rig, thread)
    assert (rig.project / "built").exists()


async def test_a_stopped_chat_goes_on_in_the_same_session_after_a_restart(rig, model):
    thread = await start_chat(rig, model, "Remember the word quince", say("I will remember it."))
    await ended(rig, thread)
    model.script("Think it over", hang("Thinking hard"))
    await deliver(rig, thread, "Think it over")
    assert checked(await rig.discord.press(await with_button(rig, thread, "Stop"), "Stop")) == presses.STOPPED
    await ended(rig, thread, ending="stopped")

    await rig.stop()
    await start(rig)
    model.script("What was the word?", say("It was a fruit."))
    reply = rig.discord.say(thread, "What was the word?")
    await wait_until_prompted(rig, model, "What was the word?")
    await rig.reaction(reply, "✅")
    await answer(rig, thread, "It was a fruit.")
    await ended(rig, thread, 2)
    assert "Remember the word quince" in model.conversation
    assert not any(LOST_PAST in text for text in thread.texts)
    assert sum("I will remember it." in post.text for post in thread.posts if not post.pinged) == 1


async def test_a_models_error_is_shown_and_the_next_reply_simply_goes(rig, model):
    thread = await start_chat(rig, model, "Say hello", say("Hello."))
    await ended(rig, thread)
    model.script("Spend it all", fail("Your credit balance is too low"))
    model.script("I have paid", say("Back at work."))
    rig.discord.say(thread, "Spend it all")
    assert "balance is too low" in (await ended(rig, thread, ending="failed")).text

    await deliver(rig, thread, "I have paid")
    await answer(rig, thread, "Back at work.")
    assert not any("agent login" in text for text in thread.texts)


@without_opencode
async def test_work_after_a_background_command_gets_its_own_request_and_ping(rig, model):
    build = run_in_background("touch begun; until [ -e built ]; do sleep 0.1; done")
    steps = build, say("The build is running."), run("touch deployed", "It is built."), say("It is deployed.")
    thread = await start_chat(rig, model, "Build and deploy", *steps)
    await approve(rig, thread, "until [ -e built ]")
    await ended(rig, thread)

    (rig.project / "built").touch()
    request = await with_button(rig, thread, "Approve", "touch deployed")
    await with_button(rig, thread, "Stop")
    assert request.pinged and not (rig.project / "deployed").exists()
    await settle(rig, request, "Approve", "Approved")
    notice = await ended(rig, thread, 2)
    assert notice.pinged and "It is deployed." in notice.text
    assert (rig.project / "deployed").exists()
