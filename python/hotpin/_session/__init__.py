"""The state that the public objects of one connection share, and the choice of the current connection."""
