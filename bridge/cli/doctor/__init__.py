"""`cursor-bridge doctor`: checks all that the bridge depends on."""
