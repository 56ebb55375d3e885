"""Reads a project on the machine that deploys it. The hotpin command asks through hotpin_describe.py."""
