"""`install --host` and `uninstall --host`, with a command that needs no server."""

import json
import shlex
import subprocess
import tomllib

import pytest
from typer.testing import CliRunner

from bridge.cli import install
from bridge.cli.doctor.checks import _check_hosts
from bridge.cli.doctor.report import CheckContext
from bridge.daemon.agents.editor.hooks import config_file
from bridge.daemon.settings.loading import default_config_path, load_settings
from bridge.errors import SetupError
from tests.daemon.agents.remote.far_machine import OLD_PYTHON, FarMachine
from tests.needs import tool_file

CONFIG = '# Mine.\n[discord]\ntoken = "a.b.c"\nchannel_id = 5  # the private one\nallowed_user_ids = [7]\n'
THEIRS = json.dumps({"version": 1, "hooks": {"stop": [{"command": "./läuten.sh"}]}}, indent="\t", ensure_ascii=False)
THEIRS += "\n"
SCATTERED = '[[hosts]]\nname = "one"\n[sync]\n[[hosts]]\nname = "two"\n[cursor]\n'


@pytest.fixture
def far(home):
    default_config_path().parent.mkdir(parents=True)
    default_config_path().write_text(CONFIG)
    return FarMachine(home / "it's far")


def run(*arguments):
    return CliRunner().invoke(install.app, arguments)


def add(far, *options):
    return run("install", "--host", far.name, "--command", shlex.join(far.command), *options)


def list_hosts():
    return tomllib.loads(default_config_path().read_text()).get("hosts", [])


def examine():
    (check,) = _check_hosts(CheckContext(None))
    return check


def test_a_hosts_own_hooks_and_the_configs_comments_are_kept_and_all_is_as_before_after_uninstall(far, home):
    real = far.home / "dotfiles.json"
    real.write_text(THEIRS)
    real.chmod(0o640)
    far.hooks_file.parent.mkdir()
    far.hooks_file.symlink_to(real)
    assert add(far).exit_code == 0
    assert set(far.read_hooks()) == {*config_file.EVENTS, *config_file.TOOL_EVENTS}
    assert far.read_hooks()["stop"][0] == {"command": "./läuten.sh"}
    assert list_hosts() == [{"name": "gpu-box", "command": far.command}]
    assert default_config_path().read_text().startswith(CONFIG)
    assert far.folder.stat().st_mode & 0o777 == 0o700
    assert examine().status == "ok"
    assert "already" in run("install", "--host", "ssh-remote%2BGPU-box").output
    assert len(list_hosts()) == 1

    assert run("uninstall", "--host", far.name).exit_code == 0
    assert (real.read_text(), real.stat().st_mode & 0o777, far.hooks_file.is_symlink()) == (THEIRS, 0o640, True)
    assert not far.folder.parent.exists()
    assert default_config_path().read_text().strip() == CONFIG.strip()
    assert not (home / ".cursor").exists()


def test_uninstall_keeps_the_comment_that_heads_the_next_table(far):
    assert add(far).exit_code == 0
    below = "\n# Slower, for the battery.\n[sync]\npoll_interval = 2\n"
    default_config_path().write_text(default_config_path().read_text() + below)
    assert run("uninstall", "--host", far.name).exit_code == 0
    assert default_config_path().read_text().split() == (CONFIG + below).split()


def test_a_bridge_on_the_host_itself_and_the_relay_leave_each_others_hooks_alone(far, monkeypatch):
    monkeypatch.setattr(config_file, "hooks_file", lambda: far.hooks_file)
    config_file.install_hooks()
    add(far)
    assert len(far.read_hooks()["stop"]) == 2
    config_file.uninstall_hooks()
    assert examine().status == "ok"


@pytest.mark.slow
def test_steering_stays_as_it_is_unless_a_flag_says_otherwise(far):
    for options, has_steering in ((["--steering"], True), ([], True), (["--no-steering"], False), ([], False)):
        assert add(far, *options).exit_code == 0
        assert (" steer " in far.read_hooks()["preToolUse"][0]["command"]) == has_steering


def test_the_same_holds_on_this_machine(monkeypatch):
    monkeypatch.setattr(install, "install_extension", lambda: "")
    for options, has_steering in ((["--steering"], True), ([], True), (["--no-steering"], False), ([], False)):
        assert run("install", *options).exit_code == 0
        assert config_file.hooks_installed(steering=True) == has_steering


def test_the_tests_of_hosts_run_on_python_3_8(far):
    tool_file(OLD_PYTHON)
    assert subprocess.check_output([*far.command, "python3", "-V"]).startswith(b"Python 3.8.")


def test_hooks_whose_program_is_gone_block_no_prompt_and_no_call(far):
    add(far, "--steering")
    far.folder.rename(far.home / "moved")
    for (entry,) in far.read_hooks().values():
        assert subprocess.run(entry["command"], shell=True, input=b"{}", capture_output=True).returncode == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"hooks": {\n"stop": [,]}}', "line 2"),
        ('{"hooks": {"stop": {}}}', "should be a list"),
        ("[" * 100_000, "cannot be used"),
        (" " * 300_000, "over 256 KiB"),
    ],
    ids=["syntax", "shape", "depth", "size"],
)
@pytest.mark.first_case_quick
def test_a_hooks_file_that_cannot_be_merged_is_left_as_it_is(far, text, cause):
    far.write_hooks(text)
    result = add(far)
    assert (result.exit_code, far.hooks_file.read_text(), list_hosts()) == (1, text, [])
    assert "The host gpu-box" in result.stderr and cause in result.stderr
    assert not far.folder.exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("/usr/bin/env PATH=/nowhere", "has no `python3`"),
        ("/nowhere/docker exec", "`/nowhere/docker` does not start"),
        ("/bin/sh -c 'echo No such container >&2; exit 1'", "cannot be reached (No such container)"),
        ("/bin/sh -c 'while :; do echo Welcome; done'", "keeps printing"),
        ("/bin/sh -c 'read a; a=${a#*print(}; a=${a#*n}; echo ${a%% *} 3.6'", "has Python 3.6"),
    ],
)
@pytest.mark.slow
def test_a_host_that_cannot_run_the_relay_is_not_added_and_doctor_says_the_same(far, command, cause):
    result = run("install", "--host", "box", "--command", command)
    assert (result.exit_code, list_hosts()) == (1, [])
    assert cause in result.stderr
    default_config_path().write_text(f'{CONFIG}[[hosts]]\nname = "box"\ncommand = {json.dumps(shlex.split(command))}\n')
    check = examine()
    assert (check.name, check.status, cause in check.detail + check.fix, bool(check.fix)) == (
        "host box",
        "fail",
        True,
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--host", " "], 1, "must be a host's name"),
        (["--host=-oProxyCommand=true"], 1, "must be a host's name"),
        (["--host", "tunnel+box"], 1, "--command"),
        (["--host", "box", "--command", "'open"], 1, "left open"),
        (["--command", "true"], 2, "--host"),
    ],
)
def test_bad_arguments_change_nothing(far, arguments, code, cause):
    result = run("install", *arguments)
    assert (result.exit_code, cause in result.stderr, default_config_path().read_text()) == (code, True, CONFIG)


def test_a_host_that_is_gone_for_good_can_still_be_removed(far):
    add(far)
    far.python.unlink()
    result = run("uninstall", "--host", far.name)
    assert (result.exit_code, list_hosts()) == (1, [])
    assert "Its hooks are still there" in result.stderr


@pytest.mark.parametrize(
    "before", [None, 'hosts = [{name = "other"}]\n', '[[hosts]]\nname = "other"\n[sync]\n', SCATTERED]
)
@pytest.mark.first_case_quick
def test_a_host_can_be_added_before_setup_and_beside_others(far, before):
    default_config_path().write_text(before) if before else default_config_path().unlink()
    others = list_hosts() if before else []
    assert add(far).exit_code == 0
    assert list_hosts() == [*others, {"name": "gpu-box", "command": far.command}]
    assert run("uninstall", "--host", far.name).exit_code == 0
    assert list_hosts() == others


def test_a_config_that_names_a_host_twice_is_refused(far):
    default_config_path().write_text(f'{CONFIG}[[hosts]]\nname = "box"\n[[hosts]]\nname = "Box"\n')
    with pytest.raises(SetupError, match="hosts has one name twice"):
        load_settings()
