"""Which chat wrote each line of a file."""
