"""The only code that imports discord.py."""
