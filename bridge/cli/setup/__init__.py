"""`cursor-bridge setup`: from a token to a running service."""
