"""What clients and workers share: payloads, options and requests.

Every worker imports `shadowing`, `payloads` and `targets` as it starts, so those import as little as they can.
"""
