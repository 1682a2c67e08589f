"""The lifetime attributes that every MDS-2 entry carries."""

import time


def build_lifetime_attributes(now: float, valid_seconds: int, keep_seconds: int) -> dict[str, object]:
    """Return Mds-validfrom, Mds-validto and Mds-keepto for data that was measured at `now`.

    `keep_seconds` is raised to `valid_seconds`, so that data is never discarded while it is valid.
    """
    offsets = {"Mds-validfrom": 0, "Mds-validto": valid_seconds, "Mds-keepto": max(valid_seconds, keep_seconds)}
    return {name: time.strftime("%Y%m%d%H%M%SZ", time.gmtime(now + seconds)) for name, seconds in offsets.items()}
