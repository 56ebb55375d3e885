"""Bundles and deploys the functions of a running script. It needs cloudpickle, and workers do not have it."""
