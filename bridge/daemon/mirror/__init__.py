"""From a chat to its thread: the rules for what is posted, and the workers that apply them."""
