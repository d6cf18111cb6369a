"""Names of things: the shipped word list, and the names and groups of one map."""
