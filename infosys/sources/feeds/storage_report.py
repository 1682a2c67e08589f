"""Converts a storage report (SRR) to the output of a source."""

import hashlib

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode
from infosys.errors import UserError
from infosys.providers import storage
from infosys.sources.feeds.pull_queries import MountPoint
from infosys.sources.spec import FeedOutput, SourceError, SourceErrorCode, build_ldif_output


def convert_storage_report(
    document: bytes, site_name: str, default_host: str, mount_point: MountPoint, now: float
) -> FeedOutput:
    """Return the entries of the SRR `document` for `site_name`, below `mount_point`. Raises SourceError.

    `default_host` is the host that served it. At the time `now`, an old report is a partial failure.
    """
    try:
        report = storage.parse_report(document)
    except UserError as error:
        cause = "the document is not a storage report"
        raise SourceError(cause, str(error), code=SourceErrorCode.INVALID_DOCUMENT) from None
    ldif = storage.build_ldif(
        report,
        site_name=site_name,
        default_host=default_host,
        now=now,
        glue1_base=mount_point.glue1_dn.decode(),
        glue2_base=f"GLUE2GroupID=resource,{mount_point.glue2_dn.decode()}",
    )
    output = build_ldif_output(ldif)
    output.digest = hashlib.sha256(ldif + repr(report.warnings).encode()).digest()
    output.diagnostics = [Diagnostic(warning, code=DiagnosticCode.INVALID_VALUE) for warning in report.warnings]
    if storage.is_stale(report, now):
        detail = f"its last update was {(now - report.updated_at) / 3600:.0f} hours ago"
        cause = "the storage report is no longer updated"
        output.partial_failure = SourceError(cause, detail, code=SourceErrorCode.STALE_DOCUMENT)
    return output
