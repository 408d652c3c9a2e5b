"""`cursor-bridge service`: runs the bridge from login on, on each system."""
