"""Measure a block, benchmark a function, and compare two. Run with: python script.py"""

import heapq
import random

from pytest_energy import benchmark, compare, measure

with measure("make the data") as m:
    data = [random.random() for _ in range(200_000)]
print(m)

# list.sort changes its input, so each call gets a fresh copy. Copying is not measured.
print(benchmark(list.sort, setup=data.copy, name="sort in place"))

print(compare({"sorted": lambda: sorted(data)[:10], "heap": lambda: heapq.nsmallest(10, data)}))
