"""What gets installed into Cursor: the hooks and the companion extension."""
