"""Reads Cursor's files into the model. The only code that knows a Cursor key."""
