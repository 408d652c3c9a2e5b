import pytest

from bridge import LibraryConfig, find_sessions, list_sessions
from tests.history import remembered


@pytest.mark.slow
def test_the_meant_chat_comes_first_nine_times_in_ten(cursor):
    meant = remembered.write(cursor)
    firsts = {query: [found.session.id for found in find_sessions(query, LibraryConfig(limit=1))] for query in meant}
    missed = [query for query, chat_id in meant.items() if firsts[query] != [chat_id]]
    print(f"First for {len(meant) - len(missed)} of {len(meant)} queries. Missed: {missed}")
    assert (len(meant) >= 40, list_sessions().pagination.total) == (True, 500)
    assert len(missed) <= len(meant) / 10
