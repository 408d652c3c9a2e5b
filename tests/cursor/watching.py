"""A `LiveReader` used as the daemon uses it."""

from bridge.cursor.watch.reader import LiveReader


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        self.now += 0.001
        return self.now


class Watcher:
    def __init__(self, user_dir, clock):
        self.reader = LiveReader(user_dir, clock)
        self.follow = {}
        self.heads = {}

    def scan(self, hints=()):
        scan = self.reader.scan(self.follow, hints)
        self.heads |= {head.id: head for head in scan.heads}
        self.follow |= {view.head.id: view.fingerprint for view in scan.views if view.head.id in self.follow}
        return scan

    def start(self, *followed):
        self.follow |= {chat.id: "" for chat in followed}
        first = self.scan()
        self.settle()
        return first

    def settle(self):
        """Scan until nothing is read, and return the last view of each chat that came on the way."""
        views = {}
        for _ in range(200):
            scan = self.scan()
            assert scan.health == "ok", scan.detail
            views |= by_id(scan)
            if not scan.rows_read:
                return views
        raise AssertionError("the reader never went idle")


def by_id(scan):
    return {view.head.id: view for view in scan.views}


def texts(view):
    return [entry.bubble and entry.bubble.text for entry in view.entries]
