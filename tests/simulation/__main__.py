"""Runs a range of seeds: python -m tests.simulation FIRST_SEED SEED_COUNT"""

import sys
import traceback

from tests.simulation.scenario import run_seed

first_seed, seed_count = map(int, sys.argv[1:])
failure_count = 0
for seed in range(first_seed, first_seed + seed_count):
    try:
        run_seed(seed)
    except Exception as error:
        failure_count += 1
        traceback.print_exception(error, limit=0 if isinstance(error, AssertionError) else None)
print(f"{failure_count} of {seed_count} seeds failed")
sys.exit(1 if failure_count else 0)
