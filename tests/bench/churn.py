"""One round of versus.py while three sites change each second, which invalidates cached replies."""

import sys

from tests.bench import versus

if __name__ == "__main__":
    versus.main(["--churn", "--rounds", "1", *sys.argv[1:]])
