"""Run every benchmark in turn, or those named. They need an idle machine."""

import argparse
import subprocess
import sys

SIZED = (
    "versus",
    "churn",
    "rising_ids",
    "edges",
    "refresh",
    "documents",
    "match",
    "features",
    "first_requests",
    "freshness",
    "stress",
    "isolation",
)
ALL = (*SIZED, "arex", "mds", "clients", "batch", "queue_model", "validate", "scale")

parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ALL))
parser.add_argument("--sites", type=int, help="run those that serve the grid, on one of this size instead of 350")
options = parser.parse_args()
known, size = (SIZED, ["--sites", str(options.sites)]) if options.sites else (ALL, [])
if unknown := [name for name in options.names if name not in known]:
    parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}")

failed = []
for name in options.names or known:
    print(f"\n== {name}", flush=True)
    if subprocess.call([sys.executable, "-m", f"tests.bench.{name}", *size]):
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
