"""Where chats are read from. A source reports what is true, and decides nothing about Discord."""
