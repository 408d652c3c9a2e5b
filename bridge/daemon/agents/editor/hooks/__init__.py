"""Cursor's hooks: the program that Cursor runs, the daemon's end of it, and the route that replies through it."""
