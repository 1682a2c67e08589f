"""The profile's `key=value` conventions in GLUE2EntityOtherInfo."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from infosys.glue.validation.types import AllowedValues, Violation, quote_text


class Convention(NamedTuple):
    code: str
    pattern: str
    description: str


_URL = r"https?://[^\s/]+\.[^\s/]+\S*"
_NOT_BLANK = r"\s*\S.*"
OTHER_INFO = {
    "ProfileName": Convention("W003", "EGI", "EGI"),
    "ProfileVersion": Convention("W004", _NOT_BLANK, "a version"),
    "GRID": Convention("I001", "EGI|WLCG|OSG|NDGF|GRIDPP|RDIG|EELA|EUMED|GISELA|D-Grid|SEE-GRID", "a known grid"),
    "CONFIG": Convention("I002", "yaim|puppet|quattor|ansible|chef|salt", "a known tool"),
    "EGI_NGI": Convention("I003", r"(NGI|ROC)_\w+|AsiaPacific|AfricaArabia|CERN|EGI\.eu|Russia", "an NGI's name"),
    "BLOG": Convention("I004", _URL, "a web address"),
    "ICON": Convention("I005", _URL, "a web address"),
    "WLCG_TIER": Convention("I006", "[0-3]", "0, 1, 2 or 3"),
    "WLCG_NAME": Convention("I007", r"[\w.-]+", "a site's name"),
    "WLCG_NAMEICON": Convention("I008", _URL, "a web address"),
    "MiddlewareName": Convention("I009", "EMI|UMD|CMD|ARC|OSG", "a known middleware"),
    "MiddlewareVersion": Convention("I010", _NOT_BLANK, "a version"),
    "HostDN": Convention("I011", r"/?\w+=.+", "a certificate's subject"),
}
_SCALING_PREFIX = "CPUScalingReference"
_SCALING_BENCHMARKS = ("SI00", "SI2K", "HS06", "HS23")


def find_other_info_violations(texts: Iterable[str], allowed: AllowedValues) -> Iterator[Violation]:
    """Check `texts`, the OtherInfo values of one entry. `allowed` has further valid values by key."""
    percentages_by_vo: dict[str, float] = {}
    for text in texts:
        key, separator, value = text.partition("=")
        if not separator:
            continue
        if key == "Share":
            yield from _check_vo_share(value, percentages_by_vo)
        elif key in OTHER_INFO:
            convention = OTHER_INFO[key]
            if not re.fullmatch(convention.pattern, value) and value not in allowed.get(key, ()):
                yield Violation(convention.code, f"{key}: {quote_text(value)} is not {convention.description}")
        elif key.startswith(_SCALING_PREFIX):
            benchmark = key.removeprefix(_SCALING_PREFIX)
            if benchmark not in _SCALING_BENCHMARKS:
                yield Violation("I013", f"{quote_text(benchmark)} is not a known benchmark")
    total = round(sum(percentages_by_vo.values()), 6)
    if total > 100:
        yield Violation("E007", f"the shares add up to {total:g}%")


def _check_vo_share(text: str, percentages_by_vo: dict[str, float]) -> Iterator[Violation]:
    """Check `text`, of the form VO:PERCENT, and add it to `percentages_by_vo` if it is valid."""
    vo, separator, percentage = text.rpartition(":")
    if not separator:
        yield Violation("E005", f"the share {quote_text(text)} is not of the form VO:PERCENT")
    elif vo in percentages_by_vo:
        yield Violation("E004", f"{quote_text(vo)} already has a share")
    elif not re.fullmatch(r"[0-9]+(\.[0-9]+)?", percentage) or float(percentage) > 100:
        yield Violation("E003", f"the share of {quote_text(vo)}, {quote_text(percentage)}, is not between 0 and 100")
    else:
        percentages_by_vo[vo] = float(percentage)
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", vo):
            yield Violation("I012", f"{quote_text(vo)} is not a valid VO name")
