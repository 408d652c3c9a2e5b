"""One module for each way in which Cursor has stored chats. A profile holds several at once."""
