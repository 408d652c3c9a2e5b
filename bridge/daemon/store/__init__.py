"""The daemon's own SQLite: threads, posts and the inbox."""
