"""The process behind a replica. docs/workers.md describes its protocol.

It needs only the standard library of Python 3.9. Every import delays each cold start, so what only some workers need
is imported where it is used.
"""
