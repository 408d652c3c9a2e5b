"""Where chats come from (sources) and where commands go (routes), for each kind of agent."""
