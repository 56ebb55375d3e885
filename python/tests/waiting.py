"""Functions that wait for a cluster. Deployed functions import this too, so it needs nothing installed."""

import time

TIMEOUT = 60  # It says that something never came, not that it was slow.


def until(happened):
    """Polls until something happens. It polls less often as the wait grows, since asking a cluster costs CPU."""
    began = time.monotonic()
    while not (outcome := happened()):
        assert (waited := time.monotonic() - began) < TIMEOUT, "it never happened"
        time.sleep(min(max(waited / 8, 0.02), 0.2))
    return outcome


def summary(cluster, name):
    return next(f for f in cluster.status()["functions"] if f["name"] == name)


def await_replicas(cluster, name, count):
    until(lambda: [r["state"] for r in summary(cluster, name)["replicas"]] == ["ready"] * count)


def cached_bytes(cluster):
    return sum(member["cached_bytes"] for member in cluster.status()["members"])
