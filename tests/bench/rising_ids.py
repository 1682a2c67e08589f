"""One round of versus.py on persistent connections, where each search has a different message ID."""

import sys

from tests.bench import versus

if __name__ == "__main__":
    versus.main(["--rising-ids", "--rounds", "1", *sys.argv[1:]])
