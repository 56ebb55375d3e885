"""Explains an error about a file or a module that the bundling rules left out."""

from __future__ import annotations

RECORD = "__pycache__/hotpin-left-out.json"  # Its place in the bundle.
