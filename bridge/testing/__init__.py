"""A loopback Discord and a scripted Cursor, for tests, benchmarks and the demo. Not a public API."""
