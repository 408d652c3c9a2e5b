"""Against the real git."""

import os

import pytest

from bridge.daemon.project import git as git_module
from bridge.daemon.project import working_tree
from bridge.daemon.project.working_tree import (
    DIFF_WITHHELD,
    FILTERED,
    IN_LFS,
    NOT_A_FILE,
    NOT_TEXT,
    PERHAPS_MODIFIED,
    read_working_tree,
    write_patch,
)
from bridge.errors import BridgeError
from tests.daemon.agents.acp.rigging import git, make_repository
from tests.daemon.discord.using import TOKEN
from tests.daemon.project.projects import PNG, make_project, places_of, write


def committed(home, files):
    make_repository(project := make_project(home, files))
    return project


def read(workspace, **cursor):
    tree = read_working_tree(places_of(workspace, **cursor))
    listed = {each.name: (each.state, each.no_diff or (each.added, each.removed)) for each in tree.changes}
    return tree, listed, write_patch(tree.changes)


def test_every_kind_of_change_is_listed_and_the_patch_applies(home):
    project = committed(home, {"a.py": "1\n2\n", "gone.py": "x\n", "old.py": "same\n" * 9, ".gitignore": "*.log\n"})
    git(project, "mv", "old.py", "new.py")
    (project / "gone.py").unlink()
    write(project, {"a.py": "1\n3\n4\n", "staged.py": "s\n", "src/日本 [*].txt": "n\n", "a.log": "", "empty": ""})
    git(project, "add", "staged.py")
    tree, listed, patch = read(project)
    assert [(each.branch, each.standing) for each in tree.repositories] == [("main", "")]
    assert listed == {
        "a.py": ("modified", (2, 1)),
        "gone.py": ("deleted", (0, 1)),
        "new.py": ("renamed, staged", (0, 0)),
        "staged.py": ("new, staged", (1, 0)),
        "empty": ("untracked", (0, 0)),
        "src/日本 [*].txt": ("untracked", (1, 0)),
    }
    git(project, "apply", "--reverse", str(write(home, {"all.diff": patch}) / "all.diff"))
    git(project, "add", ".")
    assert git(project, "status", "--short") == ""


def test_nothing_that_the_repository_configures_is_run_and_its_index_is_not_written(home):
    attributes = "*.a diff=conv\n*.b filter=cl.ean\n*.c filter=proc\n*.d diff=ext\n"
    files = {".gitattributes": attributes, **{f"f.{kind}": "old\n" for kind in "abcde"}}
    project, inner = committed(home, files), write(home / "code/shop/inner", files)
    make_repository(inner)
    git(project, "add", "inner")
    git(project, "commit", "-m", "Nest")
    trap = write(home, {"trap": f'#!/bin/sh\necho "$@" >> {home}/ran\nexit 1\n'}) / "trap"
    trap.chmod(0o755)
    keys = "diff.external diff.conv.textconv diff.ext.command filter.cl.ean.clean filter.proc.process core.fsmonitor"
    for folder, prefix in ((project, ""), (inner, "in")):
        settings = dict.fromkeys([*keys.split(), "core.pager", "pager.status", "pager.diff-index"], str(trap))
        for key, value in (settings | {"filter.cl.ean.required": "true", "color.ui": "always"}).items():
            git(folder, "config", key.replace("filter.", f"filter.{prefix}"), value)
        write(folder, {f"f.{kind}": "new\n" for kind in "abcd"})
        os.utime(folder / "f.e", (0, 0))
    write(inner, {".git/info/attributes": "*.b filter=incl.ean\n"})
    (project / ".git/hooks").mkdir(exist_ok=True)
    (project / ".git/hooks/post-index-change").symlink_to(trap)
    index = (project / ".git/index").read_bytes()

    _, listed, patch = read(project)
    assert list(listed) == ["f.a", "f.b", "f.c", "f.d"] and patch.count("-old\n+new\n") == 2
    assert not (home / "ran").exists() and (project / ".git/index").read_bytes() == index
    with pytest.raises(Exception, match="non-zero"):
        git(project, "diff")
    assert (home / "ran").exists()

    git(project, "config", "filter.a=b.clean", str(trap))
    with pytest.raises(BridgeError, match="odd a name"):
        read(project)


def test_a_partial_clone_fetches_nothing(home):
    origin = committed(home, {"a.py": "old\n"})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(home, "clone", "--filter=blob:none", "--no-checkout", origin.as_uri(), "clone")
    git(home / "clone", "config", "remote.origin.uploadpack", f"touch {home}/ran; git-upload-pack")
    with pytest.raises(BridgeError, match="git cannot read"):
        read(home / "clone")
    assert not (home / "ran").exists()


def test_keys_secrets_and_what_links_lead_to_stay_out_of_the_patch(home):
    files = {".env": "COLOUR=red\n" * 9, "a.pem": "old\n", "conf": "one\n", "a.py": "", "payroll/pay.csv": ""}
    project = committed(home, files)
    git(project, "mv", ".env", "notes.txt")
    (project / "conf").unlink()
    changed = {"a.pem": "hidden\n", "conf/.env": "hidden\n", ".env.local": "hidden\n", "../outside": "hidden\n"}
    write(project, changed | {"payroll/pay.csv": "hidden\n", "a.py": TOKEN, "b.py": TOKEN})
    git(project, "add", "conf")
    (project / "link").symlink_to("../outside")
    tree, listed, patch = read(project, exclude=["payroll"])
    assert tree.excluded == 1 and "payroll/pay.csv" not in listed
    withheld = {name for name, (_, diff) in listed.items() if diff == DIFF_WITHHELD}
    assert withheld == {"notes.txt", "a.pem", "conf/.env", ".env.local"}
    assert listed["link"] == ("untracked", NOT_A_FILE) and "-one" in patch
    assert patch.count("+[REDACTED]") == 2 and not any(word in patch for word in ("hidden", "COLOUR", "ghp_"))


def test_a_project_inside_a_repository_shows_only_its_own_folder(home):
    project = committed(home, {"web/a.js": "1\n", "api/b.py": "1\n"})
    write(project, {"web/a.js": "2\n", "web/c.js": "3\n", "api/b.py": "2\n", "api/d.py": "3\n"})
    _, listed, patch = read(project / "web")
    assert listed == {"a.js": ("modified", (1, 1)), "c.js": ("untracked", (1, 0))}
    assert "+++ b/a.js" in patch and ".py" not in patch


def test_binary_huge_and_special_files_are_named_and_not_read(home):
    project = committed(home, {"a.png": PNG, "big.txt": ""})
    write(project, {"a.png": PNG * 2, "b.png": PNG, "big.txt": "x\n" * 2**20, "new.txt": "x\n" * 2**20})
    os.mkfifo(project / "pipe")
    _, listed, patch = read(project)
    assert {name for name, (_, diff) in listed.items() if diff == NOT_TEXT} == {"a.png", "b.png", "big.txt", "new.txt"}
    assert patch == ""
    (project / "pipe").replace(project / "big.txt")
    with pytest.raises(BridgeError, match=r"git cannot read .*big\.txt"):
        read(project)


def test_past_the_limits_files_are_counted_and_a_patch_is_refused(home, monkeypatch):
    project = committed(home, {"z.py": ""})
    write(project, {"z.py": "z\n" * 40_000, **{f"{number}.txt": "" for number in range(205)}})
    tree, listed, _ = read(project)
    assert (len(listed), tree.unlisted, next(iter(listed))) == (working_tree.MAX_LISTED_CHANGES, 6, "z.py")
    monkeypatch.setattr(git_module, "MAX_GIT_OUTPUT_BYTES", 50_000)
    with pytest.raises(BridgeError, match="too much"):
        read(project)


def test_the_branch_is_told_before_the_first_commit_ahead_of_its_upstream_and_in_a_conflict(home):
    def standing():
        (repository,) = read(project)[0].repositories
        return repository.branch, repository.standing

    project = make_project(home, {"a": "1\n"})
    git(project, "init", "-b", "fix/v1.2")
    git(project, "add", "a")
    assert standing() == ("fix/v1.2", "no commits yet") and "+1" in read(project)[2]
    git(project, "commit", "-m", "One")
    for start, text in ((("-b", "other", "--track"), "2\n"), (("fix/v1.2",), "3\n")):
        git(project, "checkout", *start)
        git(write(project, {"a": text}), "commit", "-am", "More")
    git(project, "checkout", "other")
    assert standing() == ("other", "ahead 1, behind 1")
    with pytest.raises(Exception, match="non-zero"):
        git(project, "merge", "fix/v1.2")
    _, listed, patch = read(project)
    assert listed["a"][0] == "conflict" and "+<<<<<<<" in patch


def test_a_folder_with_no_git_and_a_machine_with_none_are_told_apart(home, monkeypatch):
    project = make_project(home)
    with pytest.raises(BridgeError, match="not in a git repository"):
        read(project)
    make_repository(project)
    git(project, "config", "core.worktree", str(write(home / "elsewhere", {"a": "hidden"})))
    with pytest.raises(BridgeError, match="not in a git repository"):
        read(project)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BridgeError, match="git is not installed"):
        read(project)


def test_a_filtered_file_has_no_diff_and_is_listed_only_as_far_as_it_may_have_changed(home):
    pointer = "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%s\\nsize 7\\n' $(sha256sum | cut -c-64)"
    names = ["saved", "edited", "grown", "staged"]
    files = {f"{name}.{kind}": "hidden\n" for name in names for kind in ("bin", "yml")}
    project = make_project(home, files | {".gitattributes": "*.bin filter=lfs\n*.yml filter=crypt\n"})
    for name in files:
        os.utime(project / name, (1000, 1000))
    git(project, "init")
    git(project, "config", "filter.lfs.clean", pointer.replace("%", "%%"))
    git(project, "config", "filter.crypt.clean", "base64")
    make_repository(project)
    for kind in ("bin", "yml"):
        git(write(project, {f"staged.{kind}": "hidde2\n"}), "add", f"staged.{kind}")
        changed = {"saved": "hidden\n", "edited": "hidde3\n", "grown": "hidden, too\n", "new": "hidden\n"}
        write(project, {f"{name}.{kind}": text for name, text in changed.items()})
    _, listed, patch = read(project)
    assert listed.pop("staged.yml")[1] == FILTERED and patch == ""
    assert listed == {
        "edited.bin": ("modified", IN_LFS),
        "grown.bin": ("modified", IN_LFS),
        "staged.bin": ("modified, staged", IN_LFS),
        "new.bin": ("untracked", IN_LFS),
        "saved.yml": (PERHAPS_MODIFIED, FILTERED),
        "edited.yml": (PERHAPS_MODIFIED, FILTERED),
        "grown.yml": ("modified", FILTERED),
        "new.yml": ("untracked", FILTERED),
    }
