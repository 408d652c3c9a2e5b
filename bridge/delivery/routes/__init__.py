"""One file per way into a chat."""
