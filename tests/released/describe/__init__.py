"""Lists the public surface of the checkout that it runs in, by using it as its users do.

It runs unchanged in older checkouts, so it imports only names that are themselves released.
"""
