"""A project on disk, which the tests of pictures, files and diffs share."""

from bridge.cursor.layouts.transcripts import slug
from bridge.daemon.project.privacy import find_places
from bridge.daemon.settings import CursorSettings, Settings

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def make_project(home, files=None):
    (home / "code" / "shop").mkdir(parents=True, exist_ok=True)
    return write(home / "code" / "shop", files or {})


def cursors_folder(agent_dir, project):
    return agent_dir / "projects" / slug(str(project))


def places_of(workspace, **cursor):
    return find_places(Settings.model_construct(cursor=CursorSettings(**cursor)), workspace and str(workspace))


def uploaded(thread):
    return [(file.filename, file.data) for post in thread.posts for file in post.attachments]
