"""Carries replies from the inbox to Cursor."""
