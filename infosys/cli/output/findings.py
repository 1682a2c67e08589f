"""Formats the findings of a validation as text or JSON."""

import sys
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import asdict

from infosys.cli.output.json_text import format_json
from infosys.errors import escape_unprintable
from infosys.glue.validation import Finding
from infosys.glue.validation.codes import CODE_TITLES

_EXAMPLES_PER_CODE = 3


def get_code_order(code: str) -> tuple[int, str]:
    """Return the sort key of `code`: errors first, then warnings, then information."""
    return "EWI".index(code[0]), code


def format_findings(findings: Iterable[Finding], *, lists_all: bool = False) -> Iterator[str]:
    """Yield the lines of `findings`, grouped by site and code.

    Unless `lists_all`, an error or warning code has its first three findings, and an information code only its count.
    """
    findings_by_site: dict[str, list[Finding]] = {}
    for finding in findings:
        findings_by_site.setdefault(finding.site.lower(), []).append(finding)
    for _, site_findings in sorted(findings_by_site.items()):
        yield ""
        yield escape_unprintable(site_findings[0].site) or "(no site)"
        yield from _format_site_findings(site_findings, lists_all)


def _format_site_findings(findings: list[Finding], lists_all: bool) -> Iterator[str]:
    findings_by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        findings_by_code.setdefault(finding.code, []).append(finding)
    for code in sorted(findings_by_code, key=get_code_order):
        examples = findings_by_code[code]
        yield f"  {code} {CODE_TITLES[code]} ({len(examples)})"
        if not lists_all:
            examples = [] if code.startswith("I") else examples[:_EXAMPLES_PER_CODE]
        for finding in examples:
            yield f"      {finding.detail}"


def print_findings_json(summary: Mapping[str, object], findings: Iterable[Finding]) -> None:
    """Print the object `summary` with the added key "findings". They are streamed, one on each line."""
    sys.stdout.write(format_json(summary).removesuffix("}") + ',"findings":[')
    separator = "\n"
    for finding in findings:
        sys.stdout.write(separator + format_json(asdict(finding) | {"severity": finding.severity.name.lower()}))
        separator = ",\n"
    sys.stdout.write("\n]}\n")
