"""How a benchmark reports a target."""


def report(finding: str, target: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'} {finding} ({target})", flush=True)
    return met
