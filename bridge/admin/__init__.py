"""Setup, doctor and the service: what never runs inside the daemon."""
