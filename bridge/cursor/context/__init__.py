"""What surrounds a chat's words: attachments, diffs, rules, MCP servers, times and tokens."""
