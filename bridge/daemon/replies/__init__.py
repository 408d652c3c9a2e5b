"""From a thread to its chat: replies, button presses, new chats, Continue and voice notes."""
