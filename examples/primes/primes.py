"""A parallel map, on a cluster that lasts as long as the script: python3 examples/primes/primes.py"""

import math

import hotpin

STRIDE = 20_000


def count_primes(start: int) -> int:
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in range(max(start, 2), start + STRIDE))


if __name__ == "__main__":
    with hotpin.local() as cluster:
        counts = cluster.function(count_primes).map(range(0, 200_000, STRIDE))
        print(sum(counts), "primes below 200,000")
