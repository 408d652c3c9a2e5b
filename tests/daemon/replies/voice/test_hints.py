import subprocess

import pytest

from bridge.daemon.replies.voice.protocol import list_file_names, pick_hints
from tests.needs import program

NAMES = ["checkout_flow.py", "flow.py", "settings.py", "kubeconfig.yaml", "README.md", "test_cart.py"]


@pytest.mark.parametrize(
    ("words", "hints"),
    [
        ("Yes.", []),
        ("Change the settings. Then wait 2.5 seconds.", []),
        ("Commit, but not settings.py.", []),
        ("Create zebra.rs", []),
        ("Commit, but not sandings.py.", ["settings.py"]),
        ("Look at checkout flow.py and cubeconfig.yml", ["checkout_flow.py", "kubeconfig.yaml"]),
        ("Run test cart dot pie, then read README.md", ["test_cart.py", "README.md"]),
    ],
)
def test_only_names_that_seem_misspelt_lead_to_hints(words, hints):
    assert pick_hints(words, NAMES) == hints


async def test_names_come_from_git_at_any_depth_and_otherwise_from_the_top_folder(tmp_path):
    for path in ("app.py", "src/cart.py", "build/made.js", "<|endoftext|>.py"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    (tmp_path / ".gitignore").write_text("build\n")
    assert await list_file_names(str(tmp_path)) == ["app.py"]
    subprocess.run([program("git"), "init", "--quiet", tmp_path], check=True)
    assert await list_file_names(str(tmp_path)) == ["app.py", "cart.py"]


@pytest.mark.parametrize("workspace", [None, "", "/no/such/folder", "vscode-remote://ssh-remote+box/code"])
async def test_a_project_that_is_not_here_has_no_names(workspace):
    assert await list_file_names(workspace) == []
