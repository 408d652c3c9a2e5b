"""One file per desktop platform."""
