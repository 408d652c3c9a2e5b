import io
import json
import os
import resource
import subprocess
import sys

import pexpect
import pytest

from bridge import BridgeError, export_session
from bridge.history.export import api
from bridge.history.export.api import sharing_warning, to_stream
from bridge.history.export.options import ExportOptions
from bridge.history.full_chat import open_chat
from tests.history.export.chats import put
from tests.needs import ROOT, program


@pytest.fixture
def out(home, chat):
    chat.turn("Hi", "Hello")
    (home / "out").mkdir()
    return home / "out"


@pytest.fixture
def age_key(home):
    subprocess.run([program("age-keygen"), "-o", home / "key"], check=True, capture_output=True)
    return subprocess.check_output([program("age-keygen"), "-y", home / "key"], text=True)


def audited():
    return [json.loads(line) for line in api.audit_log_path().read_text().splitlines()]


def test_a_file_is_owner_only_and_replaced_only_by_force(chat, out):
    path = export_session(chat.id, output=out / "a.json")
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("mine")
    with pytest.raises(BridgeError, match="--force"):
        export_session(chat.id, output=path)
    assert path.read_text() == "mine"
    assert "Hello" in export_session(chat.id, output=path, force=True).read_text()
    assert len(audited()) == 2


def test_force_replaces_a_link_but_never_its_target_or_a_pipe(chat, out, home):
    (out / "link").symlink_to(put(home / "precious", "mine"))
    export_session(chat.id, output=out / "link", force=True)
    assert (home / "precious").read_text() == "mine"
    os.mkfifo(out / "pipe")
    with pytest.raises(BridgeError, match="not a regular file"):
        export_session(chat.id, output=out / "pipe", force=True)


@pytest.mark.parametrize("name", ["../../evil", "/etc/evil", "..", "a\\b\0c\nd", "-rf", "語" * 400, "CON"])
def test_a_chat_s_name_and_id_cannot_steer_the_path(cursor, out, name):
    chat = cursor.new_chat(name=name, id="../task-" + name[:9].replace("\0", ""))
    path = export_session(chat.id, output=out)
    assert list(out.iterdir()) == [path]
    assert path.stem.replace("-", "").isalnum() and path.name[0] != "-"


@pytest.mark.parametrize("is_encrypted", [False, True])
@pytest.mark.first_case_quick
def test_a_full_disk_leaves_the_old_file_and_nothing_else(chat, out, age_key, is_encrypted):
    chat.say("words " * 20_000)
    keys = [age_key] if is_encrypted else []
    size = export_session(chat.id, output=out / "a", recipients=keys).stat().st_size
    (out / "a").write_text("mine")
    done = subprocess.run(
        [sys.executable, "-m", "bridge", "export", chat.id, "-o", out / "a", "--force"]
        + [f"--recipient={key}" for key in keys],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size - 150, size - 150)),
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert (done.returncode, done.stderr.startswith("error: Could not write")) == (1, True)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("a", "mine")]
    assert len(audited()) == 1


def test_age_opens_an_export_to_a_recipient(chat, out, home, age_key):
    path = export_session(chat.id, output=out, format="markdown", recipients=[age_key])
    assert path.name == f"chat-{chat.id}.md.age"
    assert b"Hello" not in path.read_bytes()
    assert b"Hello" in subprocess.check_output([program("age"), "-d", "-i", home / "key", path])
    armored = export_session(chat.id, recipients=[age_key])
    assert "Hello" in subprocess.check_output([program("age"), "-d", "-i", home / "key"], input=armored, text=True)


@pytest.mark.slow
def test_age_opens_an_export_to_a_passphrase(chat, out):
    path = export_session(chat.id, output=out / "a.age", passphrase="correct horse")
    with pexpect.spawn(program("age"), ["-d", "-o", str(out / "a.json"), str(path)], timeout=60) as age:
        age.expect("passphrase")
        age.waitnoecho()
        age.sendline("correct horse")
        age.expect(pexpect.EOF)
    assert json.loads((out / "a.json").read_text())["session"]["name"] == "Fix login"
    assert "horse" not in api.audit_log_path().read_text()


def test_every_surface_leaves_an_audit_line_without_the_chat_s_words(chat, out):
    export_session(chat.id, redact=False)
    file = io.BytesIO()
    name = to_stream(open_chat(chat.id[:8]), file, ExportOptions("markdown"), "discord", "download")
    assert (name, file.getvalue()[:11]) == (f"fix-login-{chat.id}.md", b"# Fix login")
    assert [(line["surface"], line["sessionId"], line["redacted"]) for line in audited()] == [
        ("library", chat.id, False),
        ("discord", chat.id, True),
    ]
    assert api.audit_log_path().stat().st_mode & 0o777 == 0o600


def test_without_an_audit_log_nothing_is_exported(chat, out):
    api.audit_log_path().mkdir(parents=True)
    with pytest.raises(BridgeError, match="audit log"):
        export_session(chat.id, output=out)
    assert list(out.iterdir()) == []


@pytest.mark.parametrize(
    ("folder", "marker", "reason"),
    [
        ("Dropbox/notes", None, "cloud-synced"),
        ("OneDrive - Shop/notes", None, "cloud-synced"),
        ("Library/Mobile Documents/x", None, "cloud-synced"),
        ("sync/notes", "sync/.stfolder", "cloud-synced"),
        ("code/docs", "code/.git", "git work tree"),
    ],
)
def test_a_shared_folder_draws_a_warning(chat, home, caplog, folder, marker, reason):
    if marker:
        put(home / marker, "")
    export_session(chat.id, output=f"{home / folder}/")
    assert reason in caplog.text


def test_a_folder_is_shared_once_all_can_write_to_it(out):
    assert sharing_warning(out) is None
    out.chmod(0o777)
    assert "world-writable" in sharing_warning(out)


@pytest.mark.parametrize(
    ("name", "format", "start"),
    [("a.MD", None, "# Fix"), ("a.html", None, "<!"), ("a", None, "{"), ("a.md", "json", "{")],
)
def test_the_format_follows_the_file_s_name_unless_it_is_given(chat, out, name, format, start):
    assert export_session(chat.id, output=out / name, format=format).read_text().startswith(start)


def test_plain_text_is_never_written_under_an_encrypted_file_s_name(chat, out):
    with pytest.raises(BridgeError, match="--encrypt"):
        export_session(chat.id, output=out / "a.json.age")
    assert list(out.iterdir()) == []


def test_a_file_in_the_folder_s_place_is_named_as_the_cause(chat, out):
    with pytest.raises(BridgeError, match=r"part of its path is a file\. Nothing was left there; choose"):
        export_session(chat.id, output=put(out / "file", "") / "a.json")
