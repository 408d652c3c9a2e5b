"""Tool use and context use, of one chat or many."""
