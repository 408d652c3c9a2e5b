"""How the daemon is: the report, what goes into it, and its wording."""
