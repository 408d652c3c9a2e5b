"""The history commands' work, which runs in a process of its own."""
