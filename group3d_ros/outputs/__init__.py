"""The publishers and their messages."""
