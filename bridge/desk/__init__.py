"""The machine's own desktop: whether someone is at it, keeping it awake, and its windows and keys."""
