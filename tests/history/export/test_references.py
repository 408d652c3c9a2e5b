import pytest

from bridge.history.export.prose import citation, file_link


@pytest.mark.parametrize(
    ("info", "label"),
    [
        ("12:14:src/app/main.py", "src/app/main.py:12-14"),
        ("7:7:/shop/My Notes.md ", "My Notes.md:7"),
        (r"1:2:C:\app\a.py", r"C:\app\a.py:1-2"),
        ("python 3:4:Makefile", "Makefile:3-4"),
        ("typescript:src/a.ts", "src/a.ts"),
        ("python", None),
        ("12:14", None),
        ("js:live", None),
        ("", None),
    ],
)
def test_a_fence_cites_a_file_and_its_lines(info, label):
    place = citation(info)
    assert (place and place.label("/shop")) == label


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("src/a.py", "src/a.py"),
        ("a.py:12", "a.py:12"),
        ("Makefile:3-9", "Makefile:3-9"),
        ("Dockerfile", "Dockerfile"),
        ("src/", "src/"),
        ("/shop/src/a.py#L3-L9", "src/a.py:3-9"),
        ("file:///shop/My%20Notes.md", "My Notes.md"),
        ("file:///c%3A/app/a.py", r"C:\app\a.py"),
        ("file://~/shop/a.py#L12", "~/shop/a.py:12"),
        ("mdc:src/a.py", "src/a.py"),
        ("cci:1://file:///shop/a.py:4:0-9:1", "a.py:4-9"),
        ("vscode://file/shop/a.py:4:2", "a.py:4"),
        ("https://example.com/a.py", None),
        ("mailto:a@example.com", None),
        ("javascript:alert(1)", None),
        ("//example.com/a", None),
        ("#usage", None),
        ("event", None),
        ("file", None),
        ("...", None),
        ("", None),
    ],
)
def test_a_link_names_a_file_or_something_else(url, label):
    place = file_link(url)
    assert (place and place.label("/shop")) == label
