"""A file stays on the machine however a command, an output or a chat comes to name it."""

import pytest

from bridge.base.model import Ask
from bridge.daemon.project import privacy
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.project.withholding import WITHHELD
from bridge.daemon.settings import CursorSettings
from tests.daemon.agents.acp.rigging import git
from tests.daemon.project.projects import make_project, write
from tests.daemon.project.test_privacy import shown
from tests.daemon.project.test_reading import refusal
from tests.simulators.cursor_worktrees import add_worktree


@pytest.fixture
def shop(home):
    files = {".gitattributes": "**/vault/** filter=crypt\n", "vault/prod.yml": "", ".env": "", "a.js": ""}
    project = make_project(home, files)
    git(project, "init")
    return project


def rule_of(workspace, *exclude):
    return FileRule(CursorSettings(exclude=list(map(str, exclude))), str(workspace))


def request(workspace, command):
    return shown(rule_of(workspace), "shell", command, ask=Ask("approval", command, True))


@pytest.mark.parametrize(
    "command",
    [
        "sed 's/A=.*/A=hidden/' .env.example > .env",
        "cat .env.example | sed -e 's|old|hidden|g' | tee .env",
        "sed s/old/hidden/ .env > .env.tmp && mv .env.tmp .env",
        "sed -i s/old/hidden/ .env*",
        "sed -i s/old/hidden/ */prod.yml",
        "echo A=hidden | tee -a .env{,.local}",
        "FILE=.env; echo A=hidden >> $FILE",
        'DIR=vault\nexport FILE="$DIR/new.yml"\ncat > "${FILE}" <<E\nhidden\nE',
        'for file in a.txt .env; do echo A=hidden >> "$file"; done',
        "find . -name .env -exec sed -i s/old/hidden/ {} +",
        "yq -i '.password = \"hidden\"' vault/prod.yml",
        "yq eval '.password = \"hidden\"' --inplace vault/prod.yml",
        "sd old hidden .env",
        "echo A=hidden | sponge .env",
        "echo A=hidden | dd of=.env",
        "install -m 600 /dev/stdin .env <<< A=hidden",
        "printf A=hidden | sudo cp /dev/stdin .env",
    ],
)
def test_a_command_that_fills_a_private_file_by_an_editor_a_wildcard_or_a_variable_is_withheld(shop, command):
    call = request(shop, command)
    assert "hidden" not in repr(call) and call.ask.is_withheld


@pytest.mark.parametrize(
    "command",
    [
        "sed -i -e s/a/b/ -e '/process.env/d' a.js",
        "sed -i '' -e s/a/b/ -e 's/item.key/id/2' a.js",
        "sed -i s/a/b/ *.js",
        "sed -n 1,5p .env.example > .env",
        "sed 's/=.*/=/' .env > .env.example",
        'for name in .env .envrc; do echo "$name" >> .gitignore; done',
        "FILE=.env; echo done > $FILE_LIST",
        "find . -name .git -prune -o -name '*.js' -exec sed -i s/a/b/ {} +",
        "find . -type f ! -name .env -exec sed -i s/a/b/ {} +",
        "yq -i '.item.key = 1' a.yml",
        "yq eval -i .item.key a.yml",
        "sd process.env item.key a.js",
        "echo copying && cp .env.example .env",
    ],
)
def test_a_command_that_spells_out_no_private_text_can_be_approved(shop, command):
    call = request(shop, command)
    assert call.subject == command and not call.ask.is_withheld


@pytest.mark.parametrize(
    ("command", "is_withheld"),
    [
        ("grep -A 30 -- -----BEGIN server.key", True),
        ("grep --regexp=A .env", True),
        ("grep -eA .env", True),
        ("jq -C . credentials.json", True),
        ("yq vault/prod.yml", True),
        ("git add -p .env", True),
        ("git add -f .env", False),
        ("grep -r -- item.key a.js", False),
        ("grep -r --regexp=item.key a.js", False),
        ("jq -C .item.key a.json", False),
        ("cat a.yml | yq .item.key", False),
        ("yq .item.key < a.yml", False),
    ],
)
def test_a_file_is_told_from_the_pattern_that_is_looked_for_in_it(shop, command, is_withheld):
    assert (shown(rule_of(shop), "shell", command, result="text").result == WITHHELD) == is_withheld


def output_of(rule, command, output):
    return shown(rule, "shell", command, result=output).result


def test_a_diff_of_a_filtered_file_is_withheld_though_the_file_is_deleted(shop):
    assert output_of(rule_of(shop), "git diff", "--- a/vault/old.yml\n+++ /dev/null\n-hidden") == WITHHELD
    assert output_of(rule_of(shop), "git diff", "--- a/old.yml\n+++ /dev/null\n-text") != WITHHELD


def test_gits_paths_start_at_the_repositorys_top_when_the_project_is_one_folder_of_it(shop):
    write(shop, {"api/vault/prod.yml": "", "api/b.js": "", "payroll/pay.csv": ""})
    write(shop, {".gitattributes": "api/vault/** filter=crypt\n"})
    rule = rule_of(shop / "api", shop / "payroll")
    for name, is_withheld in {"api/vault/prod.yml": True, "payroll/pay.csv": True, "api/b.js": False}.items():
        assert (output_of(rule, "make diff", f"--- a/{name}\n+++ b/{name}\n+text") == WITHHELD) == is_withheld
    assert output_of(rule, "git diff --stat", " payroll/pay.csv | 2 +-") == WITHHELD


def test_the_rest_of_a_worktree_of_cursors_is_judged_like_any_other_folder(home):
    worktree = write(add_worktree(home / "code/mono", home, "fix"), {"api/a.js": "", "web/b.js": "", "web/.env": ""})
    rule = rule_of(worktree / "api")
    assert rule.find_private(["../web/b.js", "../web/.env"]) == {"../web/.env"}
    assert output_of(rule, "git diff", "--- a/web/b.js\n+++ b/web/b.js\n+text") != WITHHELD


def test_a_name_is_known_in_an_output_with_gits_escapes_or_with_spaces(shop):
    write(shop, {"給与/pay.csv": "", "Client Work/plan.txt": ""})
    rule = rule_of(shop, "給与", "Client Work", "client-*")
    outputs = [
        '+++ "b/\\347\\265\\246\\344\\270\\216/pay.csv"\n+hidden',
        '?? "\\347\\265\\246\\344\\270\\216/"',
        "./a.js\n./Client Work/plan.txt",
        "\tmodified:   Client Work/plan.txt",
        " Client Work/plan.txt | 2 +-",
    ]
    assert [output for output in outputs if output_of(rule, "git status", output) != WITHHELD] == []
    assert output_of(rule, "git log", "client-side checks are in src/a.js") != WITHHELD


def test_a_folder_of_keys_is_private_also_when_it_is_the_project(home):
    write(home, {".aws/credentials": "", ".ssh/work/config": "", "notes.key/a.md": ""})
    assert refusal(home / ".aws", "credentials") == refusal(home / ".ssh/work", "config") == privacy.PRIVATE
    assert output_of(rule_of(home / ".aws"), "cat credentials", "hidden") == WITHHELD
    assert not rule_of(home / "notes.key").find_private(["a.md"])
