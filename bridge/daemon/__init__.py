"""The poller, and the wiring between the other packages."""
