"""Builds small grids as LDIF, and loads them as the product does."""

from infosys.broker import Options, Policy, candidates, match
from infosys.config.settings import Matchmaking
from infosys.directory.loading import Loader
from infosys.directory.view import finish
from tests.support.ldif import build_prefixed_record

DOMAIN = "GLUE2DomainID=S,o=glue"


def build_glue1(parent, classes, **attributes):
    return build_prefixed_record("Glue", parent, classes, **attributes)


def build_glue2(parent, classes, **attributes):
    return build_prefixed_record("GLUE2", parent, classes, **attributes)


def add_prefix(prefix, attributes):
    return {prefix + name: value for name, value in (attributes or {}).items()}


def get_ce_id(host, queue="long"):
    return f"{host}:8443/cream-pbs-{queue}"


def format_ce(
    host, queue="long", *, site="S", rules="VO:atlas", views=None, close=(), nodes=None, mount="/data", **attributes
):
    """Return a GLUE 1.3 CE with its cluster, one subcluster with the attributes `nodes`, and its views and binds."""
    base = f"Mds-Vo-name={site},o=grid"
    ce_id = get_ce_id(host, queue)
    cluster = build_glue1(base, "Cluster", ClusterUniqueID=host, ForeignKey=f"GlueSiteUniqueID={site}")
    defaults = {
        "CEUniqueID": ce_id,
        "CEStateStatus": "Production",
        "CEStateEstimatedResponseTime": 0,
        "CEInfoHostName": host,
        "CEInfoLRMSType": "torque",
        "ForeignKey": f"GlueClusterUniqueID={host}",
        "CEAccessControlBaseRule": rules,
    }
    ce = build_glue1(base, "CE", **defaults | attributes)
    records = [cluster, build_glue1(cluster.dn, "SubCluster", SubClusterUniqueID="nodes", **nodes or {}), ce]
    for name, view in (views or {}).items():
        view = {"CEAccessControlBaseRule": f"VO:{name}"} | view
        records.append(build_glue1(ce.dn, "VOView", VOViewLocalID=name, **view))
    for se_id in close:
        bind = add_prefix("CESEBind", {"SEUniqueID": se_id, "CEUniqueID": ce_id, "CEAccesspoint": mount})
        records.append(build_glue1(f"GlueCESEBindGroupCEUniqueID={ce_id},{base}", "CESEBind", **bind))
    return "".join(records)


def format_se(host, protocols=("gsiftp",), areas=None, site="S"):
    """Return a GLUE 1.3 SE. `areas` has the access rule and the free space of each storage area."""
    se = build_glue1(f"Mds-Vo-name={site},o=grid", "SE", SEUniqueID=host, SEStatus="Production")
    records = [se]
    for name in protocols:
        records.append(build_glue1(se.dn, "SEAccessProtocol", SEAccessProtocolLocalID=name, SEAccessProtocolType=name))
    for name, (rule, space) in (areas or {}).items():
        records.append(
            build_glue1(se.dn, "SA", SALocalID=name, SAAccessControlBaseRule=rule, SAStateAvailableSpace=space)
        )
    return "".join(records)


def get_service_dn(host):
    return f"GLUE2ServiceID={host},{DOMAIN}"


def get_environment_dn(host, name="nodes"):
    return f"GLUE2ResourceID={host}/{name},GLUE2ManagerID={host}/manager,{get_service_dn(host)}"


def format_environment(host, name="nodes", other_info=None, **fields):
    """Return an execution environment of the service that `format_share` gives for `host`."""
    manager_dn = get_environment_dn(host, name).partition(",")[2]
    attributes = add_prefix("ExecutionEnvironment", fields)
    return build_glue2(
        manager_dn, "ExecutionEnvironment", ResourceID=f"{host}/{name}", EntityOtherInfo=other_info, **attributes
    )


def format_share(
    host,
    queue="long",
    vo="atlas",
    *,
    rules=None,
    endpoint=None,
    endpoint_rules=(),
    info=None,
    health="ok",
    nodes=None,
    software=(),
    **fields,
):
    """Return a GLUE 2 service with one share, which admits `vo` unless it has `rules`. Only DNs join the entities."""
    service = build_glue2(DOMAIN, "ComputingService", ServiceID=host)
    endpoint_fields = {"ID": f"{host}/endpoint", "URL": f"https://{host}/arex", "HealthState": health}
    endpoint = build_glue2(
        service.dn, "ComputingEndpoint", **add_prefix("Endpoint", endpoint_fields | (endpoint or {}))
    )
    manager = build_glue2(
        service.dn,
        "ComputingManager",
        ManagerID=f"{host}/manager",
        ManagerProductName="slurm",
        ComputingManagerTotalSlots=64,
        ComputingManagerWorkingAreaFree=10,
    )
    fields = {"MappingQueue": queue, "ServingState": "production", "EstimatedAverageWaitingTime": 7} | fields
    share_id = f"{host}/{queue}/{vo}"
    share = build_glue2(
        service.dn, "ComputingShare", ShareID=share_id, EntityOtherInfo=info, **add_prefix("ComputingShare", fields)
    )
    records = [service, endpoint, manager, format_environment(host, **nodes or {}), share]
    for name, version in software:
        application = {"ID": f"{host}/{name}", "AppName": name, "AppVersion": version}
        attributes = add_prefix("ApplicationEnvironment", application)
        records.append(build_glue2(manager.dn, "ApplicationEnvironment", **attributes))
    rules = [f"vo:{vo}"] if rules is None else rules
    if rules:
        records.append(build_glue2(share.dn, "MappingPolicy", PolicyID=f"{share_id}/policy", PolicyRule=rules))
    if endpoint_rules:
        records.append(build_glue2(endpoint.dn, "AccessPolicy", PolicyID=f"{host}/policy", PolicyRule=endpoint_rules))
    return "".join(records)


def load_view(*texts):
    loader = Loader()
    loader.add_ldif("grid", "".join(texts).encode())
    return loader.directory.view()


def build_candidates(*texts):
    return finish(candidates(load_view(*texts)))


def match_job(grid, job="Executable = 1", settings=None, **options):
    return match(job, grid, Options(**{"vo": "atlas"} | options), Policy(settings or Matchmaking()))


def match_hosts(*arguments, **options):
    """Return the hosts of the matching CEs as one string, the best first."""
    return "".join(ce_id.split(":")[0].split("/")[0] for ce_id in match_job(*arguments, **options).ceid)


def format_adl(resources=""):
    namespace = "http://www.eu-emi.eu/es/2010/12/adl"
    return f'<ActivityDescription xmlns="{namespace}">\n<Resources>{resources}</Resources></ActivityDescription>'
