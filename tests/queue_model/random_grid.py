"""Generates random sites as plain data and as LDIF, and answers queries on the plain data by exhaustive search."""

from dataclasses import dataclass

from tests.broker.grid import build_glue1, build_glue2

VOS = ["atlas", "cms", "lhcb"]
FQANS = [f"/{vo}{suffix}" for vo in VOS for suffix in ("", "/Role=pilot", "/it")] + ["/unlisted"]
NO_LIMIT = 999_999_999
DOWNTIMES = {
    "past": ("2020-01-01T00:00:00Z", "2020-01-02T00:00:00Z"),
    "current": ("2020-01-01T00:00:00Z", "2090-01-01T00:00:00Z"),
    "future": ("2089-01-01T00:00:00Z", "2090-01-01T00:00:00Z"),
    "none": (None, None),
}


@dataclass
class Nodes:
    name: str
    cores: int
    memory_mb: int
    gpus: int


@dataclass
class Endpoint:
    host: str
    rules: list[str]
    health: str
    state: str
    downtime: str


@dataclass
class Share:
    rules: list[str]
    state: str
    endpoints: list[Endpoint]
    max_wall_seconds: int
    max_memory_mb: int | None
    max_slots: int | None


@dataclass
class Glue1Ce:
    rules: list[str]
    view_rules: list[list[str]]
    state: str
    max_wall_minutes: int


@dataclass
class Queue:
    name: str
    nodes: list[Nodes]
    shares: list[Share]
    ce: Glue1Ce | None  # on the host of the service's first endpoint


@dataclass
class Service:
    site: str
    name: str
    endpoints: list[Endpoint]
    nodes: list[Nodes]
    queues: list[Queue]


def generate_rules(rng, empty_probability):
    if rng.random() < empty_probability:
        return []
    forms = ["VO:{}", "vo:{}", "{}", "VOMS:/{}", "VOMS:/{}/Role=pilot", "fqan:/{}/it", "ALL"]
    forms += ["VO:{}", "DENY:/{}", "DENY:/{}/Role=pilot"]
    rules = [rng.choice(forms).format(rng.choice(VOS)) for _ in range(rng.randint(1, 4))]
    return list({rule.lower(): rule for rule in rules}.values())


def generate_state(rng):
    return rng.choice(["production"] * 12 + ["draining", "closed", "Unknown"])


def generate_queue(rng, name, versions, endpoints, nodes):
    shares = [
        Share(
            rules=generate_rules(rng, 0.2),
            state=generate_state(rng),
            endpoints=rng.sample(endpoints, rng.randint(1, len(endpoints))),
            max_wall_seconds=rng.choice([3600, 86_400, NO_LIMIT]),
            max_memory_mb=rng.choice([None, None, 2000, 100_000]),
            max_slots=rng.choice([None, None, 4]),
        )
        for _ in range(rng.randint(1, 3) if "2.0" in versions else 0)
    ]
    ce = None
    if "1.3" in versions:
        view_rules = [generate_rules(rng, 0) for _ in range(rng.randint(0, 2))]
        ce = Glue1Ce(generate_rules(rng, 0.1), view_rules, generate_state(rng), rng.choice([60, 1440, 0]))
    return Queue(name, rng.sample(nodes, rng.randint(1, len(nodes))), shares, ce)


def generate_site(rng, site):
    """Return the services of `site`. All sites use the same host names and IDs."""
    services = []
    for name in ["x", "y"][: rng.randint(1, 2)]:
        endpoints = [
            Endpoint(
                host=f"{name}{number}.example",
                rules=generate_rules(rng, 0.6),
                health=rng.choice(["ok"] * 8 + ["warning", "critical"]),
                state=generate_state(rng),
                downtime=rng.choice(["none"] * 6 + list(DOWNTIMES)),
            )
            for number in range(rng.randint(1, 2))
        ]
        nodes = [
            Nodes(
                f"{name}-{number}", rng.choice([2, 8, 64]), rng.choice([4000, 64_000, 512_000]), rng.choice([0, 0, 2])
            )
            for number in range(rng.randint(1, 3))
        ]
        versions = rng.choice([["1.3"], ["2.0"], ["1.3", "2.0"]])
        queue_names = ["long", "short"][: rng.randint(1, 2)]
        queues = [generate_queue(rng, queue_name, versions, endpoints, nodes) for queue_name in queue_names]
        services.append(Service(site, name, endpoints, nodes, queues))
    return services


def format_services(services):
    return "".join(record for service in services for record in (*_build_glue1(service), *_build_glue2(service)))


def _build_glue1(service):
    base = "".join(f"Mds-Vo-name={name}," for name in reversed(service.site.split("/"))) + "Mds-Vo-name=local,o=grid"
    if not service.queues[0].ce:
        return
    cluster = build_glue1(base, "Cluster", ClusterUniqueID=service.name, ForeignKey="GlueSiteUniqueID=A")
    yield cluster
    for nodes in service.nodes:
        sizes = {"HostArchitectureSMPSize": nodes.cores, "HostMainMemoryRAMSize": nodes.memory_mb}
        yield build_glue1(cluster.dn, "SubCluster", SubClusterUniqueID=nodes.name, **sizes)
    for queue in service.queues:
        ce = build_glue1(
            base,
            "CE",
            CEUniqueID=f"{service.endpoints[0].host}:8443/cream-pbs-{queue.name}",
            CEStateStatus=queue.ce.state.capitalize(),
            CEPolicyMaxWallClockTime=queue.ce.max_wall_minutes,
            CEAccessControlBaseRule=queue.ce.rules,
            ForeignKey=f"GlueClusterUniqueID={service.name}",
        )
        yield ce
        for number, rules in enumerate(queue.ce.view_rules):
            yield build_glue1(ce.dn, "VOView", VOViewLocalID=number, CEAccessControlBaseRule=rules)


def _build_glue2(service):
    base = "".join(f"GLUE2DomainID={name}," for name in reversed(service.site.split("/"))) + "GLUE2GroupID=grid,o=glue"
    if not service.queues[0].shares:
        return
    parent = build_glue2(base, "ComputingService", ServiceID=service.name, ServiceAdminDomainForeignKey="A")
    yield parent
    for endpoint in service.endpoints:
        start, end = DOWNTIMES[endpoint.downtime]
        record = build_glue2(
            parent.dn,
            "ComputingEndpoint",
            EndpointID=endpoint.host,
            EndpointURL=f"https://{endpoint.host}/arex",
            EndpointHealthState=endpoint.health,
            EndpointServingState=endpoint.state,
            EndpointDowntimeStart=start,
            EndpointDowntimeEnd=end,
        )
        yield record
        if endpoint.rules:
            yield build_glue2(record.dn, "AccessPolicy", PolicyID=endpoint.host, PolicyRule=endpoint.rules)
    for nodes in service.nodes:
        environment = build_glue2(
            parent.dn,
            "ExecutionEnvironment",
            ResourceID=nodes.name,
            ExecutionEnvironmentLogicalCPUs=nodes.cores,
            ExecutionEnvironmentMainMemorySize=nodes.memory_mb,
        )
        yield environment
        if nodes.gpus:
            gpus = {"AcceleratorEnvironmentType": "GPU", "AcceleratorEnvironmentNumbers": nodes.gpus}
            yield build_glue2(environment.dn, "AcceleratorEnvironment", AcceleratorEnvironmentID=nodes.name, **gpus)
    for queue in service.queues:
        for number, share in enumerate(queue.shares):
            share_id = f"{service.name}-{queue.name}-{number}"
            record = build_glue2(
                parent.dn,
                "ComputingShare",
                ShareID=share_id,
                ShareEndpointForeignKey=[endpoint.host for endpoint in share.endpoints],
                ShareResourceForeignKey=[nodes.name for nodes in queue.nodes],
                ComputingShareMappingQueue=queue.name,
                ComputingShareServingState=share.state,
                ComputingShareMaxWallTime=share.max_wall_seconds,
                ComputingShareMaxMainMemory=share.max_memory_mb,
                ComputingShareMaxSlotsPerJob=share.max_slots,
            )
            yield record
            if share.rules:
                yield build_glue2(record.dn, "MappingPolicy", PolicyID=share_id, PolicyRule=share.rules)


# The reference implementation, which follows docs/queues.md and shares no code with the product.


def _get_name(rule):
    return rule.rpartition(":")[2].removeprefix("/")


def _names_user(rules, fqan):
    return any(_get_name(rule) in ("ALL", fqan.split("/")[1], fqan[1:]) for rule in rules)


def _get_grants(rules):
    return [rule for rule in rules if not rule.startswith("DENY:")]


def _get_denials(rules):
    return [rule for rule in rules if rule.startswith("DENY:")]


def _is_admitted(fqan, *rule_lists):
    grant_lists = [grants for grants in map(_get_grants, rule_lists) if grants]
    is_denied = any(_names_user(_get_denials(rules), fqan) for rules in rule_lists)
    return bool(grant_lists) and not is_denied and all(_names_user(grants, fqan) for grants in grant_lists)


def _get_view_rules(ce):
    """Return the rules of each VO view, and the rules of the CE that no view repeats."""
    views = [rules + _get_denials(ce.rules) for rules in ce.view_rules if _get_grants(rules)]
    repeated = {_get_name(rule) for rules in views for rule in _get_grants(rules)}
    remaining = [rule for rule in _get_grants(ce.rules) if _get_name(rule) not in repeated]
    return [*views, remaining + _get_denials(ce.rules)] if remaining or not views else views


def _find_usable_shares(ce, shares, endpoint, fqan):
    """Return the shares that `fqan` may use at `endpoint`. None stands for the GLUE 1.3 CE without a share."""
    has_own_share = any(_names_user(share.rules, fqan) for share in shares)
    eligible = [share for share in shares if share.rules or not has_own_share]
    if not ce:
        return [share for share in eligible if _is_admitted(fqan, share.rules, endpoint.rules)]
    views = _get_view_rules(ce)
    usable = [
        share for share in eligible if any(_is_admitted(fqan, view, share.rules, endpoint.rules) for view in views)
    ]
    if not any(_names_user(rules, fqan) for rules in [ce.rules, *views]):
        for share in eligible:
            is_open = all("ALL" in rules or not _get_grants(rules) for rules in (share.rules, endpoint.rules))
            if not is_open and _is_admitted(fqan, share.rules, endpoint.rules):
                usable.append(share)
    is_named_by_glue2 = False
    for share in shares:
        grants = _get_grants(share.rules) or _get_grants(endpoint.rules) or ["ALL"]
        is_named_by_glue2 |= _names_user(grants + _get_denials(share.rules + endpoint.rules), fqan)
    if not is_named_by_glue2 and any(_is_admitted(fqan, view) for view in views):
        usable.append(None)
    return usable


def _can_run(query, nodes, ce, share):
    max_wall_seconds = share.max_wall_seconds if share else (60 * ce.max_wall_minutes or NO_LIMIT)
    max_memory_mb = min(nodes.memory_mb, (share and share.max_memory_mb) or NO_LIMIT)
    max_cores = min(nodes.cores, (share and share.max_slots) or NO_LIMIT)
    return (
        query.get("wall_seconds", 0) <= max_wall_seconds
        and query.get("memory_mb", 0) <= max_memory_mb
        and query.get("cores", 0) <= max_cores
        and query.get("gpus", 0) <= nodes.gpus
    )


def find_expected_queues(services, query):
    """Return the (site, host, name) of each available queue that admits `query["fqan"]` and can run the job."""
    expected = set()
    for service in services:
        glue1_nodes = [Nodes(nodes.name, nodes.cores, nodes.memory_mb, gpus=0) for nodes in service.nodes]
        for queue in service.queues:
            for endpoint in service.endpoints:
                ce = queue.ce if endpoint is service.endpoints[0] else None
                shares = [share for share in queue.shares if endpoint in share.endpoints]
                is_down = endpoint.health == "critical" or endpoint.state != "production"
                if (shares and (is_down or endpoint.downtime == "current")) or (ce and ce.state != "production"):
                    continue
                for share in _find_usable_shares(ce, shares, endpoint, query["fqan"]):
                    is_open = not share or share.state == "production"
                    node_types = queue.nodes if shares else glue1_nodes
                    if is_open and any(_can_run(query, nodes, ce, share) for nodes in node_types):
                        expected.add((service.site, endpoint.host, queue.name))
    return expected
