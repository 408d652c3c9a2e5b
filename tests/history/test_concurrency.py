import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bridge import get_session, list_sessions, search_sessions
from tests.history.profiles import talk


@pytest.mark.slow
def test_ten_threads_read_while_a_writer_commits(cursor, caplog):
    chat = talk(cursor, "n 0", "n 1")
    shared, written, is_done = get_session(chat.id), [2], threading.Event()

    def write():
        while not is_done.wait(0.002):
            chat.say(f"n {written[0]}")
            written[0] += 1

    def read(_):
        for _ in range(5):
            before = written[0]
            for seen in (
                [message.content for message in list_sessions().data[0].messages],
                [message.content for message in shared.iter_messages()],
                [result.match for result in search_sessions("n ")],
            ):
                assert seen == [f"n {number}" for number in range(max(before, len(seen)))]

    with ThreadPoolExecutor(11) as pool:
        writer = pool.submit(write)
        try:
            list(pool.map(read, range(10)))
        finally:
            is_done.set()
        writer.result()
    assert (written[0] > 2, caplog.text) == (True, "")


@pytest.mark.slow
def test_processes_build_one_index_at_once(cursor):
    with cursor.batch():
        for number in range(200):
            talk(cursor, f"needle {number}")
    command = [sys.executable, "-m", "bridge", "search", "needle", "--json"]
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: subprocess.run(command, capture_output=True, check=True), range(3)))
    assert [(len(json.loads(run.stdout)), run.stderr) for run in runs] == [(200, b"")] * 3
