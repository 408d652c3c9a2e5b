import json

import pytest

from bridge.daemon.agents.remote.connection import find_host_name, match_host_name, normalize_host_name, suggest_command


def encoded(**details):
    return json.dumps(details, separators=(",", ":")).encode().hex()


@pytest.mark.parametrize(
    ("authority", "name", "command"),
    [
        ("ssh-remote%2Bgpu-box", "gpu-box", "ssh gpu-box"),
        ("SSH-REMOTE+ann@10.0.0.5", "ann@10.0.0.5", "ssh ann@10.0.0.5"),
        ("ssh-remote+4142", "4142", "ssh 4142"),
        (f"ssh-remote%2B{encoded(hostName='Mac-Mini')}", "Mac-Mini", "ssh Mac-Mini"),
        (f"ssh-remote+{encoded(hostName='box', user='ann', port=2222)}", "ann@box:2222", "ssh -p 2222 ann@box"),
        (f"ssh-remote+{encoded(hostName='-oProxyCommand=x')}", "-oProxyCommand=x", ""),
        ("wsl%2BUbuntu-22.04", "wsl+Ubuntu-22.04", "wsl.exe --distribution Ubuntu-22.04 --exec"),
        (f"attached-container+{b'web'.hex()}", "attached-container+web", "docker exec --interactive web"),
        (
            f"attached-container+{encoded(containerName='/web', settings={'context': 'desktop-linux'})}",
            "attached-container+web",
            "docker exec --interactive web",
        ),
        (
            f"dev-container+{encoded(containerId='ec5a2ae7')}",
            "dev-container+ec5a2ae7",
            "docker exec --interactive ec5a2ae7",
        ),
        (f"dev-container+{b'/a/shop'.hex()}", "dev-container+/a/shop", "devcontainer exec --workspace-folder /a/shop"),
        (
            f"dev-container%2B{encoded(hostPath='/a/shop', localDocker=False)}",
            "dev-container+/a/shop",
            "devcontainer exec --workspace-folder /a/shop",
        ),
        (
            f"dev-container+{encoded(hostPath='/a/shop')}@ssh-remote+{encoded(hostName='box')}",
            "dev-container+/a/shop@ssh-remote+box",
            "",
        ),
        ("dev-container+7b22", "dev-container+7b22", "docker exec --interactive 7b22"),
        ("tunnel+box", "tunnel+box", ""),
    ],
)
def test_each_kind_of_workspace_has_a_name_to_install_by_and_a_usual_command(authority, name, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    uri = f"vscode-remote://{authority}/srv/app"
    assert normalize_host_name(uri) == normalize_host_name(authority) == normalize_host_name(name) == name
    assert match_host_name(find_host_name(uri), ["other", name]) == name
    assert suggest_command(name) == tuple(command.split())


@pytest.mark.parametrize("workspace", [None, "", "/srv/ssh-remote+box", "vscode-vfs://github/a/b", r"\\wsl$\Ubuntu\a"])
def test_other_workspaces_have_no_host(workspace):
    assert find_host_name(workspace) is None


def test_a_name_with_its_kind_goes_before_one_without_and_no_near_miss_counts():
    names = ["ubuntu", "wsl+Ubuntu", "box"]
    assert match_host_name("wsl+ubuntu", names) == "wsl+Ubuntu"
    assert match_host_name("ssh-remote+Ubuntu", names) == "ubuntu"
    assert match_host_name("wsl+box", names) == "box"
    for stranger in ("ssh-remote+box2", "ssh-remote+root@box", "dev-container+/a@ssh-remote+box"):
        assert match_host_name(stranger, names) is None
