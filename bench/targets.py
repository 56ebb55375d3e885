"""Reads `hotpin bench --json`, prints each figure beside its target, and fails on a miss."""

import json
import sys
from typing import Any


def beside_echo(report: dict[str, Any], path: str, most_time: float, least_rate: float) -> list[tuple[bool, str]]:
    bare, ours = report["bare_echo"], report[path]
    round_trip = ours["p50_us"] / bare["p50_us"]
    rate = ours["calls_per_second"] / bare["calls_per_second"]
    return [
        (round_trip <= most_time,
         f"{path}: round trip {ours['p50_us']:.0f} µs, {round_trip:.2f} times the echo's {bare['p50_us']:.0f}"
         f" (at most {most_time})"),
        (rate >= least_rate,
         f"{path}: {ours['calls_per_second']:,} calls a second, {rate:.0%} of the echo's {bare['calls_per_second']:,}"
         f" (at least {least_rate:.0%})"),
    ]


def main() -> int:
    report = json.load(sys.stdin)
    idle = report["idle"]
    checks = [
        *beside_echo(report, "direct", 1, 1),
        *beside_echo(report, "scheduler", 2.5, 0.3),
        (report["start_seconds"] < 1, f"ready in {report['start_seconds']} s (under 1)"),
        (idle["pss_mib"] < 100, f"idle at {idle['pss_mib']} MiB (under 100)"),
        (idle["cpu_percent"] < 0.5, f"idle at {idle['cpu_percent']}% of a core (under 0.5)"),
    ]
    for met, figure in checks:
        print("met   " if met else "MISSED", figure)
    return 0 if all(met for met, _ in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
