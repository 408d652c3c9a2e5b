"""The rule for what stays on the machine: chats, files, and the calls that touch them."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.base import paths
from bridge.base.head import Worktree
from bridge.base.model import Ask, FileEdit, ToolUse
from bridge.daemon.project import privacy, shell
from bridge.daemon.project.privacy import FileRule, allows_chat, has_private_name
from bridge.daemon.project.withholding import WITHHELD, withhold_calls
from bridge.daemon.settings import CursorSettings
from tests.base.redact.test_redact import private_key
from tests.daemon.agents.acp.rigging import git, make_repository
from tests.daemon.project.projects import PNG, cursors_folder, make_project, places_of, write
from tests.daemon.project.test_reading import offered, refusal
from tests.tiers import scale_examples


def remote(kind, details, path, outer=""):
    place = details if isinstance(details, str) else json.dumps(details)
    return f"vscode-remote://{kind}+{place.encode().hex()}{outer}{path}"


def allows(workspace, *exclude):
    return allows_chat(CursorSettings(exclude=exclude), str(workspace))


@pytest.fixture
def shop(home):
    files = {".gitattributes": "vault/** filter=crypt\n*.png filter=lfs\n", "vault/prod.yml": "", "logo.png": PNG}
    project = make_project(home, files | {".env": "", "a.py": "", "payroll/pay.csv": "", "conf/app.yml": ""})
    (project / "conf/notes.txt").symlink_to("../.env")
    (project / "staff").symlink_to("payroll")
    make_repository(project)
    return project


@pytest.fixture
def rule(shop):
    return FileRule(CursorSettings(exclude=[str(shop / "payroll"), "client-*"]), str(shop))


def shown(rule, kind, subject="", **fields):
    return withhold_calls(rule, [ToolUse("1", kind, kind, "completed", subject, **fields)])[0]


@pytest.mark.parametrize(
    ("pattern", "workspace"),
    [
        ("vscode-remote://ssh-remote+box/srv/*", remote("ssh-remote", {"hostName": "box"}, "/srv/app")),
        ("vscode-remote://ssh-remote+Box/*", remote("ssh-remote", {"hostName": "Box", "user": "a", "port": 22}, "/x")),
        (remote("ssh-remote", {"hostName": "box"}, "/srv"), "vscode-remote://ssh-remote%2Bbox/srv/app"),
        ("/code/client", remote("dev-container", {"hostPath": "/code/client"}, "/app")),
        ("client-*", remote("dev-container", "/code/client-a", "/app")),
        ("/code/shop/pay", remote("dev-container", {"hostPath": "/code/shop"}, "/workspaces/shop/pay")),
        ("C:\\Code\\*", remote("dev-container", {"hostPath": "c:\\code\\shop"}, "/app")),
        ("vscode-remote://ssh-remote+box/srv", remote("dev-container", "/srv/app", "/app", "@ssh-remote+box")),
        ("C:\\Code", "vscode-remote://wsl+Ubuntu/mnt/c/code/shop"),
        ("vscode-remote://wsl+Ubuntu/home/a", "\\\\wsl.localhost\\Ubuntu\\home\\a\\shop"),
        ("\\\\wsl$\\Ubuntu\\home\\a", "vscode-remote://wsl+Ubuntu/home/a/shop"),
    ],
)
def test_a_pattern_covers_a_remote_folder_under_each_of_its_names(pattern, workspace):
    assert not allows(workspace, pattern)
    assert allows_chat(CursorSettings(include=[pattern]), workspace)
    assert allows(workspace, "/code/other", "vscode-remote://ssh-remote+boxer/*")


@pytest.mark.parametrize("name", ["all.code-workspace", "Workspaces/1712/workspace.json"])
def test_a_multi_root_workspace_is_left_out_if_one_folder_is_excluded_or_its_file_cannot_be_read(home, shop, name):
    far = "vscode-remote://ssh-remote+box/srv/app"
    folders = [{"path": os.path.relpath(shop / "staff", (home / name).parent)}, {"uri": far}]
    workspace = write(home, {name: json.dumps({"folders": folders})}) / name
    assert allows(workspace, "other")
    assert not allows(workspace, "payroll") and not allows(workspace, far)
    workspace.unlink()
    assert allows(workspace) and not allows(workspace, "other")


def test_an_excluded_subfolder_is_excluded_in_a_worktree_and_in_a_container(home, shop):
    settings = CursorSettings(exclude=[str(shop / "payroll")])
    git(shop, "worktree", "add", str(home / "branch"))
    container = remote("dev-container", {"hostPath": str(shop)}, "/app")
    gone = str(home / ".cursor/worktrees/shop/abc")
    ways = [
        (FileRule(settings, str(home / "branch")), ""),
        (FileRule(settings, str(shop)), f"{home}/branch/"),
        (FileRule(settings, gone, Worktree(str(shop))), ""),
        (FileRule(settings, container), "/app/"),
    ]
    for rule, folder in ways:
        assert rule.is_excluded(f"{folder}payroll/pay.csv") and not rule.is_excluded(f"{folder}a.py")
    assert refusal(home / "branch", "payroll/pay.csv", exclude=settings.exclude) == privacy.EXCLUDED
    assert not allows(home / "branch/payroll", *settings.exclude)


def test_copies_of_private_files_are_private():
    copies = (
        ".env~|#.env#|.env.bak|.env copy|..env.swp|prod.env.old|server.key.bak|server.key~|server.key.~2~|.id_rsa.swp"
        "|server.pem.orig|server.key.20260101T1200|server.key.bak.1|SERVER.KEY.OLD|cert.p12.1|.npmrc_backup|.netrc-old"
        "|credentials (1).json|credentials copy 2.json|Copy of credentials.json|.ssh.bak/config|a\\.envrc.save"
        "|server.key.|server.key::$DATA|prod.env.staging|prod.env.mine|prod.env~HEAD|.envrc.private|.netrc.work"
        "|.npmrc.work|server.key.dev|server.key (conflicted copy)|secrets.auto.tfvars.json|server.key.gz|.env.js"
        "|.ssh.work/config|id_rsa_work"
    )
    harmless = ".env.example id_rsa.pub keys.py key.txt a.py.bak environment.md .github/ci.yml .gitignore monkey.old"
    harmless += " prod.env.example server.key.pub api.key.ts api.key.ts.bak .env.d.ts .npmrc.md id_rsa_parser.py"
    harmless += " com.shop.key.store/plugin.xml .git-blame-ignore-revs .azure-pipelines.yml a.keyboard.json"
    assert [name for name in copies.split("|") if not has_private_name(name)] == []
    assert [name for name in harmless.split() if has_private_name(name)] == []


def test_a_filtered_file_and_a_key_of_any_name_are_neither_sent_nor_offered_but_one_in_lfs_is(shop):
    write(shop, {"deploy": "\n".join(private_key()[0])})
    (shop / "alias.yml").symlink_to("vault/prod.yml")
    assert {refusal(shop, name) for name in ("vault/prod.yml", "alias.yml", "deploy")} == {privacy.PRIVATE}
    assert not {"vault/prod.yml", "deploy"} & set(offered(shop))
    assert places_of(shop).resolve("logo.png") == shop / "logo.png"


def test_where_git_cannot_tell_which_files_are_filtered_all_may_be(shop, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert refusal(shop, "a.py") == privacy.PRIVATE
    (shop / ".gitattributes").unlink()
    assert places_of(shop).resolve("a.py") == shop / "a.py"


def test_the_records_of_cursor_and_the_bridge_are_private_and_a_plan_is_not(home, shop, rule):
    own = write(cursors_folder(home / ".cursor", shop), {"agent-transcripts/a.jsonl": "", "terminals/1.txt": ""})
    private = {str(own / "terminals/1.txt"), "~/.cursor/mcp.json", str(paths.attachments_dir() / "chat.md")}
    assert rule.find_private([*private, "~/.cursor/plans/a.plan.md", "~/.bashrc"]) == private
    assert refusal(shop, "agent-transcripts/a.jsonl") == privacy.PRIVATE


@pytest.mark.parametrize(
    "command",
    [
        "cat .env",
        "cat ./conf/../.env* | head",
        "cd conf && cat notes.txt",
        "cat conf/*",
        "cat */pay.csv",
        "source .env && sed -i s/process.env/settings/ a.py",
        'grep -h iban "vault/prod.yml"',
        "grep -rh iban vault",
        "git show HEAD:.env",
        "docker compose --env-file=.env config",
        "cat $HOME/.aws/credentials",
        "python -c \"print(open('.env').read())\"",
        "cp .env.example .env 2>&1",
        "cp .env.example .env && echo done",
        "cat .e''nv",
        "cat .{env,other}",
        "cat < .env",
        "cat deleted.key",
        'cat "my deleted.key"',
        "grep -A 2 -e x deleted.env",
        "grep -r x --include=*.pem .",
        "jq .key secrets.tfvars.json",
        "ssh box 'cat server.key'",
        "bash <<E\ncat server.key\nE",
        "find . -name '*.key' -exec cat {} +",
        "ls .env | xargs cat",
        'echo "$(cat $(ls .env))"',
        "python3 - <<E\nkeys = open('.env').read()\nopen('out.txt', 'w').write(keys)\nE",
    ],
)
def test_a_command_that_names_a_private_file_is_shown_and_can_be_approved_but_its_output_is_not(rule, command):
    ask = Ask("approval", command, True)
    call = shown(rule, "shell", command, result="hidden", ask=ask)
    assert (call.subject, call.ask, call.result) == (command, ask, WITHHELD)


@pytest.mark.parametrize(
    ("command", "cwd"),
    [
        ("echo A=hidden >> .env", ""),
        ("cat > vault/new.yml <<EOF\nhidden\nEOF", ""),
        ("printf hidden | tee -a 'tls/my server.key'", ""),
        ("sed -i s/old/hidden/ .env", ""),
        ("sed -i '' -e 's/A=.*/A=hidden/' vault/prod.yml a.py && make", ""),
        ("git apply <<EOF\n+++ b/.env\n+hidden\nEOF", ""),
        ("sudo bash -lc 'echo A=hidden >> .env'", ""),
        ("ssh box <<'E'\necho A=hidden > .env\nE", ""),
        ("{ echo A=hidden; date; } > .env", ""),
        ("cat <<E | sort > .env\nit's hidden\nE", ""),
        ("cat > a.md <<E\nit's $((1<<2))\nE\n# it's next\necho $((1<<2))\necho hidden>.env", ""),
        ('x="$(echo hidden > .env)"', ""),
        ("'hidden' | Out-File -Append .env", ""),
        ("python3 - <<E\nopen('.env','a').write('A=hidden')\nE", ""),
        ("python3 - <<E\np = Path('.env')\np.write_text('A=hidden')\nE", ""),
        ("""node -e 'fs.appendFileSync(path.join(dir, ".env"), "A=hidden")'""", ""),
        ('cat "$HOME"/code/shop/payroll/hidden.csv', ""),
        ("cat ${HOME}/code/shop/payroll/hidden.csv", ""),
        ("cat $(pwd)/{conf,payroll}/hidden.csv", ""),
        ("wc payroll/hidden.csv", ""),
        ("wc staff/hidden.csv", ""),
        ("cd ../client-a && wc hidden.csv", ""),
        ("wc hidden.csv", "payroll"),
    ],
)
def test_a_command_that_fills_a_private_file_or_names_an_excluded_one_is_withheld(rule, command, cwd):
    call = shown(rule, "shell", command, params={"command": command, "cwd": cwd}, ask=Ask("approval", command, True))
    assert "hidden" not in repr(call) and call.ask.is_withheld


@pytest.mark.parametrize(
    "output",
    [
        "./a.py:1:x\n./.env:A=hidden",
        "\x1b[35mvault/prod.yml\x1b[m:iban hidden",
        "main:vault/prod.yml:hidden",
        "vault/prod.yml\n3:hidden",
        "diff --git a/.env b/.env\n--- a/.env\n+++ b/.env\n+hidden",
        "==> conf/notes.txt <==\nhidden",
        "?? payroll/hidden.csv",
        "Found 1\nFile: .env\nL1: A=hidden",
        "--- a.py ---\nx\n--- .env ---\nA=hidden",
        "./.env-3-A=hidden",
        "deleted.key:hidden",
        "my deleted.key:1:hidden",
        "deleted.env:\n  Line 1: hidden",
        json.dumps({"matches": [{"file": ".env.local", "content": "hidden"}]}),
        json.dumps({"output": "a.py:x\nvault/prod.yml:hidden"}),
    ],
)
def test_output_that_comes_from_a_withheld_file_is_withheld_though_the_call_names_none(rule, output):
    for kind in ("shell", "search", "mcp"):
        assert shown(rule, kind, "look", result=output).result == WITHHELD


@pytest.mark.parametrize(
    ("kind", "subject", "fields"),
    [
        ("shell", 'git commit -m "client-side fix" && git push origin feature/client-login', {"result": "Done"}),
        ("shell", "grep -rn process.env src", {"result": "src/a.js:1:x"}),
        ("shell", "grep -r -A 2 item.key . --exclude-dir=.git --exclude .env", {"result": "a.py:x"}),
        ("shell", "rg x -g '!.env'", {"result": "a.py:x"}),
        ("shell", "find . -not -path './.git/*' -exec wc {} +", {"result": "1 ./a.py"}),
        ("shell", "find . -path ./.git -prune -o -print | sort", {"result": "./a.py"}),
        ("shell", "jq -r .key data.json", {"result": "1"}),
        ("shell", "ls -l .env", {"result": "-rw------- 1 a a 0 Jan 1 .env"}),
        ("shell", "node -e 'console.log(item.key, process.env)'", {"result": "1"}),
        ("shell", "cat a.py", {"result": "if self.key:\n    item.key: str = k\n    case a.key.b:\n"}),
        ("shell", "git branch", {"result": "* main"}),
        ("shell", "ls -a conf", {"result": ".\n..\n.env\n.git\napp.yml"}),
        ("shell", "curl https://example.com/client-a/x.key", {"result": "ok"}),
        ("search", "env", {"result": "a.py:1:x = process.env.HOME or item.key"}),
        ("read", ".gitignore", {"files": (".gitignore",), "result": ".env\npayroll/\n"}),
        ("read", "odd", {"files": ("a\0\ud800" + "/x" * 9000,), "result": "Text"}),
        ("edit", "~/.bashrc", {"ask": Ask("approval", "Edit", True, edits=(FileEdit("~/.bashrc", 1, 0, "+x"),))}),
    ],
)
def test_ordinary_calls_stay_whole(rule, kind, subject, fields):
    assert shown(rule, kind, subject, **fields) == ToolUse("1", kind, kind, "completed", subject, **fields)


@pytest.mark.parametrize(
    "command",
    [
        "cat > keys.js <<'EOF'\nconst ids = items.map(item => item.key)\nEOF",
        "node -e 'const get = () => process.env; get()' && echo ok",
        'git commit -m "$(cat <<\'EOF\'\nDon\'t rename (yet) "config.ini" -> .env\nEOF\n)"',
        "cat >> README.md <<-EOF\n    echo PORT=3000 > .env\n\tEOF",
        "cat >> README.md <<EOF\nRun sed -i s/a/b/ .env, or open('.env', 'w') in python\nEOF",
        "echo 'Run: echo A=1 > .env' >> README.md",
        "echo config.ini -> .env",
        "cat .env.example > .env && echo done",
    ],
)
def test_a_command_that_only_mentions_a_redirect_can_be_approved(rule, command):
    ask = Ask("approval", command, True)
    call = shown(rule, "shell", command, ask=ask)
    assert (call.subject, call.ask) == (command, ask)


PATCH = "*** Begin Patch\n*** Update File: .env\n+A=hidden\n*** End Patch"


@pytest.mark.parametrize("kind", ["edit", "other"])
@pytest.mark.parametrize(
    "arguments",
    [{"patchText": PATCH}, {"diff": "--- a/.env\n+++ b/.env\n+hidden"}, {"changes": {".env": {"add": "hidden"}}}],
)
def test_an_edit_that_names_its_file_in_a_patch_or_a_key_is_withheld(rule, kind, arguments):
    assert "hidden" not in repr(shown(rule, kind, "apply", params=arguments, result="hidden"))
    for text in (json.dumps(arguments), PATCH):
        call = shown(rule, kind, "apply", ask=Ask("approval", text, True))
        assert "hidden" not in repr(call) and call.ask.is_withheld


def test_a_read_of_several_files_is_withheld_if_one_is_private(rule):
    output = "--- a.py ---\nx\n--- .env ---\nA=hidden"
    assert shown(rule, "read", "a.py", files=("a.py",), result=output).result == WITHHELD


def run_in_turn(rule, *commands):
    calls = [ToolUse(command, "Shell", "shell", "completed", command, result="out") for command in commands]
    return [(call.subject, call.result) for call in withhold_calls(rule, calls)]


def test_a_change_of_folder_lasts_into_later_commands(rule):
    after = run_in_turn(rule, "cd payroll", "cat pay.csv", "make test", "cd .. && cat a.py", "cat a.py")[1:]
    assert after == [(WITHHELD, WITHHELD), ("make test", WITHHELD), ("cd .. && cat a.py", "out"), ("cat a.py", "out")]
    assert run_in_turn(rule, "cd conf", "cat notes.txt")[1] == ("cat notes.txt", WITHHELD)
    assert run_in_turn(rule, "cd ~/.aws", "cat config")[1] == ("cat config", WITHHELD)
    assert run_in_turn(rule, "(cd payroll && ls)", "make test")[1] == ("make test", "out")


@settings(max_examples=scale_examples(300), derandomize=True)
@given(st.lists(st.sampled_from([*"\"'`\\()<>|&;# \n", "$(", "<<E", "\nE\n", "sh -c ", "cd ", "sed -i ", "a"])))
def test_any_jumble_of_shell_syntax_is_read_and_fills_no_file_that_it_does_not_name(pieces):
    line = "".join(pieces)
    assert not any(map(has_private_name, [*shell.list_written_files(line), *shell.list_read_words(line)]))
    assert len(shell.list_folder_changes(line)) <= line.count("cd")


def test_a_request_to_edit_keeps_only_the_diffs_and_names_that_may_leave(rule):
    edits = (FileEdit("a.py", 1, 0, "+a"), FileEdit(".env", 2, 0, "+hidden"), FileEdit("payroll/hidden", 3, 0, "+b"))
    ask = Ask("approval", '{"content": "hidden"}', True, edits=edits)
    kept = (edits[0], FileEdit(".env", 2, 0), FileEdit(WITHHELD, 3, 0))
    expected = Ask("approval", "", True, edits=kept, is_withheld=True)
    assert shown(rule, "edit", "a.py", files=("a.py",), ask=ask).ask == expected


def test_another_tools_arguments_and_the_output_that_several_files_share_are_withheld(rule):
    arguments = json.dumps({"path": ".env", "content": "hidden"})
    params, ask = {"tools": [{"name": "write", "parameters": arguments}]}, Ask("approval", arguments, True)
    assert "hidden" not in repr(shown(rule, "mcp", "files: write", params=params, ask=ask, error="hidden"))
    assert "hidden" not in repr(shown(rule, "other", "files: write", ask=ask))
    uses = [ToolUse("1", "Edit", "edit", "completed", name, result="hidden", files=(name,)) for name in ("a", ".env")]
    titled = ToolUse("2", "Move payroll/hidden.csv", "other", "completed")
    pathless = ToolUse("3", "Read", "read", "completed", "Read `.env`", result="hidden")
    unknown = ToolUse("4", "Read", "read", "completed", "Read File", result="hidden")
    assert "hidden" not in repr(withhold_calls(rule, [*uses, titled, pathless, unknown]))
