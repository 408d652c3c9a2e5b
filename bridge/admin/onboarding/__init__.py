"""The steps behind `setup`."""
