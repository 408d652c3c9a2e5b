"""Read Cursor's chat history, and bridge live chats to Discord."""
