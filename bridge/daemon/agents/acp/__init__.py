"""Agents that the bridge runs itself, over the Agent Client Protocol. The headless source and route share them."""
