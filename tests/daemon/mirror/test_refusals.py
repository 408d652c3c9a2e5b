"""Discord refuses one post or withholds one file, and nothing behind it is held up or lost."""

import pytest

from bridge.daemon.discord import compose, poster
from bridge.daemon.mirror.posts import CONSENTS, Button, Post
from bridge.demo.discord import File
from tests.daemon.reading import MESSAGES, button, is_well

ANY_MESSAGE = "/channels/*/messages**"
FOREVER = float("inf")


def says(text):
    return lambda request: text in str(request.body)


@pytest.mark.parametrize(
    ("status", "code"), [(403, 50013), (403, 50001), (403, 0), (404, 0), (403, 987654), (409, 0), (400, 50035)]
)
@pytest.mark.first_case_quick
async def test_post_that_is_always_refused_comes_as_a_file_and_the_next_follows(rig, status, code):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.discord.faults.fail("*", ANY_MESSAGE, status=status, code=code, times=FOREVER, when=says("Poison"))
    chat.prompt("Poison")
    chat.say("Afterwards")
    later, refused = await rig.post(thread, "Afterwards"), await rig.post(thread, "as a file")
    assert refused.id < later.id and b"Poison" in refused.attachments[0].data
    await is_well(rig)


@pytest.mark.parametrize("runs_on", [False, True])
@pytest.mark.first_case_quick
async def test_post_that_causes_server_errors_keeps_its_place_until_it_is_taken(rig, runs_on):
    await rig.start()
    chat, thread = await rig.idle_chat()
    fault = rig.discord.faults.fail("*", ANY_MESSAGE, times=FOREVER, when=says("Poison"))
    chat.prompt("Go")
    if runs_on:
        chat.say("Before")
        await rig.post(thread, "Before")
    chat.say("Poison")
    stand_in = await rig.post(thread, poster.STAND_IN)
    chat.say("Afterwards")
    later = await rig.post(thread, "Afterwards")
    fault.end()
    assert await rig.post(thread, "Poison") is stand_in and stand_in.id < later.id
    assert sum("Poison" in text for text in thread.texts) == 1


@pytest.mark.parametrize("times", [1, 2, 5])
@pytest.mark.first_case_quick
async def test_loss_of_access_that_no_event_tells_of_loses_no_post(rig, times):
    rig.wait(slow_retry=0.05)
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.polls()
    rig.discord.faults.fail("POST", MESSAGES, status=403, code=50001, times=times)
    chat.turn("Go on", "The answer")
    await rig.post(thread, "Go on")
    await rig.post(thread, "The answer")
    await rig.polls()
    assert "⚠️" not in str(thread.texts) and not any(post.attachments for post in thread.posts)


@pytest.mark.slow
async def test_message_that_takes_no_edit_holds_up_no_other_edit(rig):
    rig.wait(slow_retry=600)
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("First")
    first = await button(rig, thread, "Stop")
    fault = rig.discord.faults.fail("*", f"{MESSAGES}/{first.id}", status=403, code=50005, times=FOREVER)
    chat.finish()
    await rig.discord.until(lambda: fault.hits)
    chat.prompt("Second")
    second = await rig.discord.until(lambda: [each for each in thread.posts if each.buttons and each is not first])
    chat.finish()
    await rig.discord.until(lambda: not second[0].buttons)


async def test_message_that_takes_no_reaction_holds_up_no_other_reaction(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    rig.route.on_prompt = lambda *_: chat.finish()
    first = rig.discord.say(thread, "First")
    rig.discord.faults.fail("PUT", f"{MESSAGES}/{first.id}/**", status=403, code=30010, times=FOREVER)
    await rig.reaction(rig.discord.say(thread, "Second"), "✅")


async def test_blocked_link_costs_only_the_links_and_a_blocked_title_only_the_title(rig):
    rig.discord.rules.harmful_links = ["bad.example"]
    await rig.start()
    rig.cursor.new_chat(name="Look at bad.example").turn("Go", "The fix is at https://bad.example/fix, I think.")
    post = await rig.post(await rig.thread("Cursor chat"), "The fix is at (link)")
    assert poster.LINKS_LEFT_OUT in post.text


@pytest.mark.slow
async def test_limited_uploads_cost_a_request_its_file_and_its_approve_button(rig):
    rig.discord.rules.are_uploads_limited = True
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    chat.ask_approval("echo step\n" * 2000)
    post = await button(rig, thread, "Reject")
    assert "limited uploads" in post.text and post.buttons == ["Reject"]
    chat.reject()
    chat.say("Afterwards")
    await rig.post(thread, "Afterwards")


@pytest.mark.parametrize("code", [0, 40005, 50035, 200000, 240000, 400001])
@pytest.mark.parametrize("may_attach", [True, False])
@pytest.mark.parametrize("file", [None, "The whole of it"])
def test_no_fallback_has_a_button_that_consents(code, may_attach, file):
    buttons = tuple(Button(action, "subject") for action in (*CONSENTS, "reject"))
    post, refusals, forms = Post("Run https://a.example?", file, buttons), [], []
    for form in poster.list_forms(post, may_attach, refusals):
        forms.append(form)
        refusals.append(code)
    plainer = [poster.make_stand_in(post), *(form for form in forms if form != post)]
    assert len(plainer) > 1 and {form.buttons for form in plainer} == {buttons[-1:]}


@pytest.mark.parametrize("fault", ["503", "cut", "hang"])
@pytest.mark.first_case_quick
async def test_file_that_cannot_be_fetched_fails_its_reply_aloud_and_the_next_one_goes(rig, monkeypatch, fault):
    monkeypatch.setattr(compose, "DOWNLOAD_TIMEOUT_SECONDS", 0.3)
    await rig.start()
    chat, thread = await rig.idle_chat()
    faults = rig.discord.faults
    {"503": faults.fail, "cut": faults.cut, "hang": faults.delay}[fault]("GET", "/attachments/**", times=FOREVER)
    first = rig.discord.say(thread, "See this", files=[File("shot.png", b"x")])
    await rig.reaction(rig.discord.say(thread, "Later"), "✅")
    note = await rig.post(thread, compose.NO_DOWNLOAD)
    assert (note.reference, bool(note.pinged), chat.prompts[1:]) == (first, True, ["Later"])
    await rig.reaction(first, "❌")


@pytest.mark.parametrize("is_outage", [False, True])
@pytest.mark.first_case_quick
async def test_file_arrives_after_a_hiccup_or_an_outage(rig, is_outage):
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.discord.faults.fail("GET", "/attachments/**", times=compose.DOWNLOAD_TRIES if is_outage else 1)
    if is_outage:
        rig.discord.faults.fail("GET", f"/channels/{thread.id}/messages/*")
    await rig.reaction(rig.discord.say(thread, "See this", files=[File("shot.png", b"x")]), "✅")
