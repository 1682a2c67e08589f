"""Runs one provider. The others are not imported, which keeps the start-up time low."""

import signal
import sys

from infosys.errors import UserError
from infosys.providers import NAMES, PROGRAMS


def main(argv: list[str]) -> int:
    """Run the provider named by `argv[0]` with the remaining arguments, and return its exit status."""
    if not argv or argv[0] not in PROGRAMS:
        raise UserError(f"expected the name of a provider: {', '.join(NAMES)}")
    provider_name = PROGRAMS[argv[0]]
    if provider_name == "batch":
        from infosys.providers import batch

        return batch.main(argv[1:])
    if provider_name == "storage":
        from infosys.providers import storage

        return storage.main(argv[1:])
    from infosys.providers import host

    return host.main(provider_name, argv[1:])


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        sys.exit(main(sys.argv[1:]))
    except (UserError, OSError) as error:
        sys.exit(str(error))
