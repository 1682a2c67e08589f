"""Turns a cluster's queues, nodes and jobs into a report, or a failure into a report that brokers avoid."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from infosys.providers.batch import capacity, downtime, wait_estimate
from infosys.providers.batch.commands import log_warning
from infosys.providers.batch.job_counts import JobCounts
from infosys.providers.batch.model import (
    ANY_GROUP,
    Cluster,
    Limits,
    Node,
    Queue,
    Quota,
    get_lowest_limit,
    get_lowest_quota,
)
from infosys.providers.batch.node_types import group_nodes_by_type
from infosys.providers.batch.readers import load_reader
from infosys.providers.batch.report import NO_DATA, History, Load, QueueReport, Report, WaitEstimate
from infosys.providers.batch.settings import QueueSettings, Settings
from infosys.providers.batch.vo_mapping import LOCAL_VO, VoMapper

# A queue with this suffix is for Short Deadline Jobs, which start at once or are rejected.
SHORT_DEADLINE_SUFFIX = "sdj"


def summarise(cluster: Cluster, settings: Settings, now: int, history: History | None = None) -> Report:
    """Return the report on `cluster`, of the system in `settings`, at the time `now`. `history` is updated."""
    return _ReportBuilder(cluster, settings, now, history or History()).build_report()


def build_failure_report(cause: str, settings: Settings, now: int, history: History) -> Report:
    """Return the queues in `history` and in `settings`, each closed and with the placeholders for "no data"."""
    reader = load_reader(settings.system)
    last_report = history.last_good or Report(reader.PRODUCT, reader.LRMS, now)
    vo_mapper = VoMapper(settings, ())
    known_queues = {}
    for name, queue_settings in settings.queues.items():
        vos = vo_mapper.list_allowed_vos(Queue(name), history.active)
        limits = _complete_limits(Limits(), queue_settings, [])
        known_queues[name] = QueueReport(name, "closed", limits, dict.fromkeys(vos, Load()))
    known_queues |= {queue.name: queue for queue in last_report.queues}
    no_data = Load(waiting=NO_DATA)
    queues = [
        QueueReport(
            name=name,
            state="closed",
            limits=queue.limits,
            shares=dict.fromkeys(queue.shares, no_data),
            load=no_data,
            environments=queue.environments,
            downtime=downtime.find_queue_downtime(name, [], [], settings, now),
        )
        for name, queue in known_queues.items()
        if settings.get_queue_settings(name).publish
    ]
    return Report(
        product=reader.PRODUCT,
        lrms=reader.LRMS,
        time=now,
        version=last_report.version,
        queues=queues,
        environments=[
            replace(environment, busy_nodes=0, unusable_nodes=environment.nodes)
            for environment in last_report.environments
        ],
        load=no_data,
        grid_load=no_data,
        failure=cause,
        endpoints=downtime.build_endpoint_reports(queues, settings, now),
    )


class _ReportBuilder:
    def __init__(self, cluster: Cluster, settings: Settings, now: int, history: History) -> None:
        self._cluster = cluster
        self._settings = settings
        self._now = now
        self._history = history
        self._queues = [*cluster.queues, *_build_missing_queues(cluster, settings)]
        self._counts = JobCounts(cluster.jobs, self._queues, settings, history, now)
        used_slots = {name: totals.load.used_slots for name, totals in self._counts.by_queue.items()}
        self._reservations = [
            *cluster.reservations,
            *capacity.build_configured_reservations(cluster, settings, used_slots),
        ]
        self._previous_samples = history.samples
        self._cluster_samples = wait_estimate.collect_samples(
            self._counts.cluster.start_times[: wait_estimate.MAX_SAMPLES], [], now
        )
        self._cluster_quotas_by_vo = self._build_cluster_quotas()

    def build_report(self) -> Report:
        """Return the report, and store it in the history."""
        cluster = self._cluster
        self._history.samples = {}
        queues = [queue for queue in self._queues if self._is_published(queue)]
        nodes_by_queue = {queue.name: cluster.get_queue_nodes(queue) for queue in queues}
        node_types = group_nodes_by_type(cluster.nodes, nodes_by_queue, self._reservations, self._settings)
        queue_reports = [
            self._build_queue_report(queue, node_types.environment_names_by_queue[queue.name]) for queue in queues
        ]
        grid_load = Load()
        for vo, load in self._counts.by_vo.items():
            if vo not in (None, LOCAL_VO):
                grid_load += load
        reader = load_reader(self._settings.system)
        total_load = self._counts.cluster.load
        self._history.last_good = Report(
            product=reader.PRODUCT,
            lrms=reader.LRMS,
            time=self._now,
            version=cluster.version or "unknown",
            queues=queue_reports,
            environments=node_types.environments,
            load=total_load,
            slots=max(sum(node.in_service for node in cluster.nodes), total_load.used_slots),
            grid_slots_used=grid_load.used_slots,
            grid_load=grid_load,
            gpus_in_service=sum(node.gpus if node.usable else node.used_gpus for node in cluster.nodes),
            used_gpus=sum(node.used_gpus for node in cluster.nodes),
            has_job_gpus=cluster.has_job_gpus,
            endpoints=downtime.build_endpoint_reports(queue_reports, self._settings, self._now),
        )
        return self._history.last_good

    def _is_published(self, queue: Queue) -> bool:
        if not self._settings.get_queue_settings(queue.name).publish:
            return False
        if not self._counts.by_share[queue.name]:
            log_warning(f"no VO may use the queue {queue.name}, so it is skipped; set its 'vos' or 'publish: false'")
            return False
        return True

    def _build_cluster_quotas(self) -> dict[str, list[Quota]]:
        quotas_by_vo = self._map_quotas_to_vos(self._cluster.remaining_group_quotas)
        max_running_by_vo: Counter[str] = Counter()
        for group, max_running in self._cluster.group_limits.items():
            vo = self._counts.vo_mapper.get_vo(group)
            if vo:
                max_running_by_vo[vo] += max_running
        for vo, max_running in max_running_by_vo.items():
            quotas_by_vo[vo].append(Quota(jobs=max_running - self._counts.by_vo[vo].running))
        return quotas_by_vo

    def _map_quotas_to_vos(self, group_quotas: Mapping[str, Quota]) -> dict[str, list[Quota]]:
        """A quota applies to a VO if its group holds the ordinary members of the VO."""
        quotas_by_vo = defaultdict(list)
        vo_mapper = self._counts.vo_mapper
        for group, quota in group_quotas.items():
            if group == ANY_GROUP:
                continue
            vo = vo_mapper.get_vo(group)
            if vo and vo_mapper.covers_vo([group], vo):
                quotas_by_vo[vo].append(quota)
        return quotas_by_vo

    def _build_queue_report(self, queue: Queue, environment_names: list[str]) -> QueueReport:
        nodes = self._cluster.get_queue_nodes(queue)
        slot_counts = capacity.count_queue_slots(queue.name, nodes, self._reservations)
        next_downtime = downtime.find_queue_downtime(
            queue.name, nodes, self._cluster.advance_reservations, self._settings, self._now
        )
        report = QueueReport(
            name=queue.name,
            state=downtime.apply_downtime(queue.state, next_downtime, self._now),
            limits=_complete_limits(queue.limits, self._settings.get_queue_settings(queue.name), nodes),
            shares={vo: totals.load for vo, totals in self._counts.by_share[queue.name].items()},
            load=self._counts.by_queue[queue.name].load,
            slots=min(slot_counts.total, queue.slot_limit or slot_counts.total),
            priority=queue.priority,
            environments=environment_names,
            downtime=next_downtime,
        )
        if report.state == "production":
            self._set_free_slots(report, queue, nodes, slot_counts.idle)
        self._set_wait_estimates(report)
        return report

    def _set_free_slots(self, report: QueueReport, queue: Queue, nodes: list[Node], idle_slots: int) -> None:
        """Set the number of default jobs, and of one-GPU jobs, that would start now in the queue and in each share."""
        reserved_slots = capacity.find_reserved_slots(
            self._cluster.advance_reservations, queue.name, report.limits.default_wall, self._now
        )
        default_jobs = capacity.count_startable_jobs(nodes, queue.default_allocation, reserved_slots)
        gpu_nodes = [node for node in nodes if node.gpus] if report.limits.max_gpus else []
        gpu_jobs = capacity.count_startable_jobs(gpu_nodes, capacity.get_gpu_allocation(queue), reserved_slots)
        queue_quotas = [*queue.remaining_quotas, Quota(slots=idle_slots)]
        if queue.slot_limit is not None:
            queue_quotas.append(Quota(slots=queue.slot_limit - report.load.used_slots))
        if report.limits.max_running:
            queue_quotas.append(Quota(jobs=report.limits.max_running - report.load.running))
        if report.limits.max_total:
            job_count = report.load.running + report.load.waiting + report.load.held + report.load.suspended
            queue_quotas.append(Quota(jobs=report.limits.max_total - job_count))
        report.load.free_slots = capacity.apply_quotas(default_jobs, queue_quotas)
        report.load.free_gpus = capacity.apply_quotas(gpu_jobs, queue_quotas)
        queue_quotas_by_vo = self._map_quotas_to_vos(queue.group_quotas)
        for vo, totals in self._counts.by_share[queue.name].items():
            if not totals.blocking_job_count:
                vo_quotas = queue_quotas_by_vo[vo] or [queue.group_quotas.get(ANY_GROUP, Quota())]
                usage = Quota(jobs=totals.load.running, slots=totals.load.used_slots, gpus=totals.load.used_gpus)
                remaining_quotas = [quota.subtract_usage(usage) for quota in vo_quotas]
                quotas = [*queue_quotas, *remaining_quotas, *self._cluster_quotas_by_vo[vo]]
                totals.load.free_slots = capacity.apply_quotas(default_jobs, quotas)
                totals.load.free_gpus = capacity.apply_quotas(gpu_jobs, quotas)

    def _set_wait_estimates(self, report: QueueReport) -> None:
        totals = self._counts.by_queue[report.name]
        previous_samples = self._previous_samples.get(report.name, [])
        samples = wait_estimate.collect_samples(totals.start_times, previous_samples, self._now)
        self._history.samples[report.name] = wait_estimate.select_latest_samples(samples)
        starts_jobs = report.slots > 0 and report.state in ("production", "draining")
        busy_estimate = wait_estimate.estimate_wait(
            totals, samples or self._cluster_samples, self._now, starts_jobs=starts_jobs
        )
        default_job_end = self._now + (report.limits.default_wall or capacity.UNLIMITED_WALL_SECONDS)
        if report.downtime and report.downtime.start < default_job_end:
            busy_estimate = wait_estimate.delay_estimate(busy_estimate, report.downtime.end - self._now)

        def select_estimate(starts_now: bool) -> WaitEstimate:
            if report.name.endswith(SHORT_DEADLINE_SUFFIX):
                return WaitEstimate(0, 0)
            return wait_estimate.NEXT_CYCLE_ESTIMATE if starts_now else busy_estimate

        queue_estimate = select_estimate(report.load.free_slots > 0 and not totals.blocking_job_count)
        report.average_wait = queue_estimate.average_seconds
        report.worst_wait = queue_estimate.worst_seconds
        report.share_waits = {vo: select_estimate(load.free_slots > 0) for vo, load in report.shares.items()}


def _build_missing_queues(cluster: Cluster, settings: Settings) -> list[Queue]:
    """Return a closed queue for each configured queue that the batch system does not have."""
    existing_names = {queue.name for queue in cluster.queues}
    missing_queues = []
    for name, queue_settings in settings.queues.items():
        if queue_settings.publish and name not in existing_names:
            log_warning(f"the configured queue {name} does not exist, and is published as closed")
            missing_queues.append(Queue(name, "closed", nodes=[]))
    for downtime_settings in settings.downtime:
        for name in downtime_settings.queues:
            if name not in existing_names and name not in settings.queues:
                log_warning(f"a downtime names the queue {name}, which does not exist")
    return missing_queues


def _complete_limits(reported: Limits, configured: QueueSettings, nodes: list[Node]) -> Limits:
    """Return `reported` with the `configured` overrides and the limits that follow from `nodes`.

    No default exceeds its maximum, and no partial limit exceeds its total.
    """
    max_wall = get_lowest_limit(configured.max_wall_seconds or reported.max_wall)
    default_wall = get_lowest_limit(configured.default_wall_seconds or reported.default_wall, max_wall)
    max_cpu = get_lowest_limit(configured.max_cpu_seconds or reported.max_cpu)
    max_total = get_lowest_limit(configured.max_total_jobs or reported.max_total)
    max_running = get_lowest_limit(configured.max_running_jobs or reported.max_running, max_total)
    largest_node_memory = max((node.memory for node in nodes), default=None)
    max_memory = get_lowest_limit(reported.max_memory, reported.max_virtual_memory, largest_node_memory)
    return Limits(
        max_wall=max_wall,
        default_wall=default_wall,
        max_cpu=max_cpu or max_wall,
        default_cpu=get_lowest_limit(reported.default_cpu, max_cpu or default_wall),
        max_running=max_running,
        max_user_running=reported.max_user_running and get_lowest_limit(reported.max_user_running, max_running),
        max_total=max_total,
        max_slots=get_lowest_limit(reported.max_slots, sum(node.slots for node in nodes)),
        max_memory=max_memory,
        default_memory=reported.default_memory and get_lowest_limit(reported.default_memory, max_memory),
        max_virtual_memory=reported.max_virtual_memory or max_memory,
        max_gpus=get_lowest_quota(reported.max_gpus, sum(node.gpus for node in nodes)),
    )
