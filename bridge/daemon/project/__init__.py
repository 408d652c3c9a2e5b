"""The files of a chat's project, as far as they may leave the machine."""
