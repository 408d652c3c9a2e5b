"""List, get, search and analyse stored chats."""
