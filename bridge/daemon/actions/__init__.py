"""What Discord's commands and buttons do on the Cursor side."""
