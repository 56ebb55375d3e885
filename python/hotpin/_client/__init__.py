"""Finds or starts a cluster, and talks to its schedulers. It needs pyzmq and protobuf, and workers do not have it."""
