"""The export dialog."""

import json
import threading

import pyrage
import pytest
from playwright.sync_api import expect

from bridge.history.export import api
from tests.history.viewer.browsing import press, write_turns

pytestmark = pytest.mark.slow


@pytest.fixture
def held(monkeypatch):
    """Holds an export at the third message that it writes until `go` is set, and keeps how each one ended."""
    real = api.to_download

    class Held:
        go, ended, outcomes = threading.Event(), threading.Event(), list[str]()

    def to_download(chat, file, options, surface, progress):
        def report(stage, done, total):
            progress(stage, done, total)
            if (stage, done) == ("writing", 3):
                assert Held.go.wait(20)

        try:
            name = real(chat, file, options, surface, report)
        except Exception as error:
            Held.outcomes.append(str(error))
            raise
        finally:
            Held.ended.set()
        return name

    monkeypatch.setattr(api, "to_download", to_download)
    yield Held
    Held.go.set()


@pytest.mark.parametrize("way", ["Cancel", "Escape"])
def test_a_long_export_shows_progress_and_cancel_cancels(page, url, chat, held, way):
    write_turns(chat, 5)
    downloads = []
    page.on("download", lambda download: downloads.append(download.suggested_filename))
    page.goto(f"{url}chat?id={chat.id}")
    press(page, "x")
    page.get_by_label("Redact secrets").uncheck()
    page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("dialog")).to_contain_text("Writing message 3 of 10")
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.3)
    page.touchscreen.tap(5, 5)  # a stray tap does not throw the work away
    expect(page.get_by_role("progressbar")).to_be_visible()
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name=way).click() if way == "Cancel" else press(page, way)
    page.evaluate("fetch('progress').then(() => {})")  # by its answer, the server has seen the other request go
    held.go.set()
    assert held.ended.wait(20) and held.outcomes == ["The export was cancelled."]

    press(page, "x")
    page.get_by_label("JSON").check()
    with page.expect_download():
        page.get_by_role("button", name="Download").click()
    assert [name.rpartition(".")[2] for name in downloads] == ["json"]
    assert [json.loads(line)["redacted"] for line in api.audit_log_path().read_text().splitlines()] == [True]


@pytest.mark.parametrize("way", ["cancel", "tap outside", "download", "back", "reload"])
def test_the_dialog_always_reopens_with_redaction_on_and_no_passphrase(page, url, chat, way):
    chat.turn("DB_PASSWORD=hunter2hunter2", "Noted")
    page.goto(f"{url}chat?id={chat.id}")
    press(page, "x")
    page.get_by_label("Redact secrets").uncheck()
    page.get_by_label("Passphrase", exact=True).check()
    for label in ("Your passphrase", "The same again"):
        page.get_by_label(label).fill("correct horse")
    if way == "cancel":
        page.get_by_role("button", name="Cancel").click()
    elif way == "tap outside":
        page.touchscreen.tap(5, 5)
    elif way == "download":
        page.get_by_label("No", exact=True).check()
        with page.expect_download():
            page.get_by_role("button", name="Download").click()
    elif way == "back":
        page.goto(url)
        page.go_back()
    else:
        page.reload()
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_label("Redact secrets")).to_be_checked()
    expect(page.get_by_label("No", exact=True)).to_be_checked()
    expect(page.get_by_label("Your passphrase")).to_have_value("")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert "DB_PASSWORD=[REDACTED]" in download.value.path().read_text()


def test_the_export_dialog_downloads_what_was_chosen(page, url, chat):
    chat.prompt("DB_PASSWORD=hunter2hunter2")
    chat.think("A private thought")
    identity = pyrage.x25519.Identity.generate()
    page.goto(f"{url}chat?id={chat.id}")
    press(page, "x")
    for label in ("JSON", "Thinking", "Hide home folders", "Public key"):
        page.get_by_role("dialog").get_by_label(label).click()
    page.get_by_label("recipient").fill("nonsense")
    page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("not a public key")
    assert "400" in page.problems.pop()
    page.get_by_label("recipient").fill(str(identity.to_public()))
    with page.expect_download() as download:
        press(page, "Enter")
    assert download.value.suggested_filename == f"chat-{chat.id}.json.age"
    document = json.loads(pyrage.decrypt(download.value.path().read_bytes(), [identity]))
    assert (document["omitted"], document["environment"]["workspace"]) == (["thinking"], "~/shop")
    assert document["messages"][0]["content"]["text"] == "DB_PASSWORD=[REDACTED]"
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_second_enter_does_not_cancel(page, url, chat, held):
    write_turns(chat, 5)
    page.goto(f"{url}chat?id={chat.id}")
    press(page, "x")
    page.get_by_label("Passphrase", exact=True).check()
    for label in ("Your passphrase", "The same again"):
        page.get_by_label(label).fill("correct horse")
    press(page, "Enter", "Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Writing message 3 of 10")
    with page.expect_download():
        held.go.set()
    assert len(api.audit_log_path().read_text().splitlines()) == 1
