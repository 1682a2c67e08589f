"""Validates GLUE data against the EGI profile, with glue-validator's codes, and checks the references between entries.

The rules are tables: `classes` has the required attributes, `types` the value syntaxes, and `rules` the checks on
values. `strict` reproduces the verdict of glue-validator itself.
"""

from collections.abc import Iterator

from infosys.directory.entry import Entry
from infosys.directory.view import View, finish
from infosys.glue.site import Site, group_by_site
from infosys.glue.validation.entries import EntryValidator, is_glue
from infosys.glue.validation.findings import Finding, Problem, Severity
from infosys.glue.validation.parse_errors import ValidatingLoader, convert_diagnostics
from infosys.glue.validation.references import ReferenceValidator
from infosys.glue.validation.strict import convert_strict_diagnostics, find_strict_problems, is_glue2
from infosys.glue.validation.types import AllowedValues

__all__ = ["Finding", "Severity", "ValidatingLoader", "count_entries", "validate_strictly", "validate_view"]

_MISSING_ATTRIBUTE_CODES = ("W034", "I095")
_LAST_SHARED_INFO_CODE = "I097"


def validate_view(
    view: View, now: float, loader: ValidatingLoader | None = None, allowed: AllowedValues | None = None
) -> list[Finding]:
    """Return the findings on the GLUE entries of `view` at the time `now`, site by site.

    A directory skips invalid values and duplicate DNs. They are reported too if the `loader` that built it is given.
    `allowed` adds values to the open lists.
    """
    parse_findings = list(convert_diagnostics(loader)) if loader else []
    entry_validator = EntryValidator(view.schema, now, allowed or {})
    sites = finish(group_by_site(view))
    reference_validator = ReferenceValidator(sites)
    findings: list[Finding] = []
    for site in sites:
        reference_problems = reference_validator.find_problems(site)
        for entry in filter(is_glue, site.entries):
            problems = entry_validator.find_problems(site, entry)
            problems += reference_problems.get(entry, ())
            if problems:
                findings += _locate_problems(problems, view, site, entry)
    return _merge_findings(parse_findings, findings)


def validate_strictly(view: View, now: float, loader: ValidatingLoader | None = None) -> list[Finding]:
    """Like `validate_view`, with the errors and warnings that glue-validator gives for the entries in `o=glue`."""
    sites = finish(group_by_site(view))
    findings: list[Finding] = []
    for site, entry, problems in find_strict_problems(sites, now):
        findings += _locate_problems(problems, view, site, entry)
    glue2_dns = {entry.dn for site in sites for entry in filter(is_glue2, site.entries)}
    for finding in validate_view(view, now, loader):
        if finding.severity is Severity.INFO and finding.code <= _LAST_SHARED_INFO_CODE and finding.dn in glue2_dns:
            findings.append(finding)
    parse_findings = convert_strict_diagnostics(loader) if loader else ()
    return _merge_findings([finding for finding in parse_findings if finding.dn in glue2_dns], findings)


def _locate_problems(problems: list[Problem], view: View, site: Site, entry: Entry) -> Iterator[Finding]:
    dn = entry.dn
    source = view.get_source_name(entry) or ""
    return (Finding(code, site.name, dn, attribute, text, source, entry.line) for code, attribute, text in problems)


def _merge_findings(parse_findings: list[Finding], entry_findings: list[Finding]) -> list[Finding]:
    """Concatenate the findings, but do not report as missing an attribute that the parser has already reported."""
    reported = {(finding.dn, finding.attribute) for finding in parse_findings}
    if not reported:
        return entry_findings
    return parse_findings + [
        finding
        for finding in entry_findings
        if finding.code not in _MISSING_ATTRIBUTE_CODES or (finding.dn, finding.attribute) not in reported
    ]


def count_entries(view: View, *, only_glue2: bool = False) -> int:
    """Return the number of entries in `view` that `validate_view` checks, or with `only_glue2` those in `o=glue`."""
    is_counted = is_glue2 if only_glue2 else is_glue
    return sum(1 for site in finish(group_by_site(view)) for entry in site.entries if is_counted(entry))
