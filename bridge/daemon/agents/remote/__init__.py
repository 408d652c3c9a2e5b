"""Remote hosts, where Cursor runs a workspace's hooks: the relay that runs there, and the daemon's end of it."""
