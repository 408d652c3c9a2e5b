"""Speech to text on this machine, for voice notes. It needs the `voice` extra, which the daemon itself never loads."""
