import pytest

from bridge.cursor.locate import default_user_dir
from bridge.demo.cursor import ScriptedCursor


@pytest.fixture
def cursor(home):
    """In the default place, so that no test has to give a path."""
    with ScriptedCursor(default_user_dir()) as scripted:
        yield scripted
