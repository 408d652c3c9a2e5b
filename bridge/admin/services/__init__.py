"""Each system's way of running a program from login on."""
