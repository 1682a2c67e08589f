"""Formats a report as the job queues of MDS-2. Times are in minutes, 0 is no limit, and a "node" is a slot."""

from collections.abc import Iterator

from infosys.ldap import ldif
from infosys.providers.batch.report import QueueReport, Report
from infosys.providers.batch.settings import Settings
from infosys.providers.glue_entries import build_child_dn
from infosys.providers.mds_entries import build_lifetime_attributes

# The default cache time of a GRIS, and the default time for which a site BDII keeps stale data.
_VALID_SECONDS = 60
_KEEP_SECONDS = 600


def format_records(report: Report, settings: Settings) -> Iterator[bytes]:
    """Yield the LDIF records of the job manager and of each queue in `report`, below `settings.host`."""
    lifetime = build_lifetime_attributes(report.time, _VALID_SECONDS, _KEEP_SECONDS)
    deployment = f"jobmanager-{report.lrms}"
    host_dn = build_child_dn("Mds-Host-hn", settings.host, build_child_dn("Mds-Vo-name", settings.gris_name, "o=grid"))
    manager_dn = build_child_dn("Mds-Software-deployment", deployment, host_dn)
    manager_attributes = {"objectClass": ["Mds", "MdsSoftware"], "Mds-Software-deployment": deployment}
    yield ldif.format_record(manager_dn, {**manager_attributes, **lifetime})
    for queue in report.queues:
        queue_dn = build_child_dn("Mds-Job-Queue-name", queue.name, manager_dn)
        yield ldif.format_record(queue_dn, _build_queue_attributes(queue) | lifetime)


def _build_queue_attributes(queue: QueueReport) -> dict[str, object]:
    limits = queue.limits
    gram_fields = {
        "maxtime": (limits.max_wall or 0) // 60,
        "maxcputime": (limits.max_cpu or 0) // 60,
        "maxcount": limits.max_slots or 0,
        "maxrunningjobs": limits.max_running or 0,
        "maxjobsinqueue": limits.max_total or 0,
        "whenactive": 0,
        "status": "enabled" if queue.state in ("production", "queueing") else "disabled",
        "dispatchtype": "batch",
        "priority": "NULL" if queue.priority is None else queue.priority,
        "jobwait": "NULL",
        "schedulerSpecific": "NULL",
    }
    return {
        "objectClass": ["Mds", "MdsJobQueue", "MdsComputerTotal", "MdsComputerTotalFree", "MdsGramJobQueue"],
        "Mds-Job-Queue-name": queue.name,
        "Mds-Computer-Total-nodeCount": queue.slots,
        "Mds-Computer-Total-Free-nodeCount": queue.load.free_slots,
        **{f"Mds-Gram-Job-Queue-{name}": value for name, value in gram_fields.items()},
    }
