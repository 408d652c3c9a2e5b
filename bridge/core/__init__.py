"""What happens to chats and replies, whatever their source or route. It knows those only through `ports.py`."""
