"""The `paste` route: the clipboard and Enter, behind every guard."""
