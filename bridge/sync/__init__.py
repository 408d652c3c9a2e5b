"""The daemon's rules, as functions from values to values. No I/O, no clock."""
