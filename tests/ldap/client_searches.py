"""The searches that real BDII clients send, for one site of the generated grid."""

SITE = "DE-SITE0002"
SITE_BASE = f"mds-vo-name={SITE},mds-vo-name=local,o=grid"
STORAGE_HOST = "se0.site0002.de.example.org"
CE_HOST = "ce0.site0002.de.example.org"
SERVICE_ID = f"urn:ogf:ComputingService:{CE_HOST}"


def match_any(name, *values):
    return f"(|{''.join(f'({name}={value})' for value in values)})"


PROTOCOLS = "SRM", "xroot", "webdav", "gsiftp", "http", "https"
RULE_TYPES = [
    *(f"Glue{name}AccessControlBaseRule" for name in ("CE", "SA", "VOInfo", "Service")),
    "GlueServiceAccessControlRule",
]
# The base, the filter and the attributes that each client sends.
CLIENT_SEARCHES = {
    "lcg-infosites": [
        ("o=grid", "(&(ObjectClass=GlueCE)(GlueCEAccessControlBaseRule=VO*:ops))", ""),
        (SITE_BASE, "(&(ObjectClass=GlueVOView)(GlueCEAccessControlBaseRule=VO*:ops))", ""),
        *(
            ("o=grid", f"(ObjectClass=Glue{name})", "")
            for name in ("SubCluster", "Cluster", "SE", "Site", "CESEBindGroup")
        ),
        ("o=grid", f"(&(ObjectClass=GlueSA){match_any('GlueSAAccessControlBaseRule', 'VO*:ops', 'ops')})", ""),
        ("o=grid", "(&(ObjectClass=GlueVOInfo)(GlueVOInfoAccessControlBaseRule=VO*:ops))", ""),
        (
            "o=grid",
            "(&(objectClass=GlueService)(GlueServiceType=srm)"
            "(|(GlueServiceAccessControlBaseRule=VO*:ops)(GlueServiceAccessControlRule=ops)))",
            "",
        ),
        (
            "o=grid",
            f"(|(&(ObjectClass=GlueSEAccessProtocol){match_any('GlueSEAccessProtocolType', 'gsiftp', 'xroot*')})"
            f"(&(ObjectClass=GlueSEControlProtocol){match_any('GlueSEControlProtocolType', 'SRM*', 'xroot*')}))",
            "GlueChunkKey GlueSEAccessProtocolType GlueSEControlProtocolType",
        ),
    ],
    "lcg-info": [
        ("o=grid", "(&(objectclass=GlueCE)(GlueCEInfoTotalCPUs>=8)(GlueCEStateWaitingJobs<=100000))", ""),
        ("o=grid", f"(&(objectclass=GlueCE)(|{''.join(f'({name}=VO:ops)' for name in RULE_TYPES)}))", ""),
    ],
    "ginfo": [
        ("o=glue", f"(&(objectClass=GLUE2Endpoint){match_any('GLUE2EndpointInterfaceName', 'SRM', 'org.*')})", "")
    ],
    "gfal2": [
        (
            "o=grid",
            f"(|(GlueSEUniqueID=*{STORAGE_HOST}*)(&(GlueServiceType=srm*)(GlueServiceEndpoint=*://{STORAGE_HOST}*)))",
            "GlueServiceVersion GlueServiceEndpoint GlueServiceType",
        )
    ],
    "FTS": [
        (
            "o=grid",
            f"(&(GlueServiceUniqueID=*){match_any('GlueServiceType', *PROTOCOLS)})",
            "GlueServiceUniqueID GlueServiceEndpoint GlueForeignKey GlueServiceType GlueServiceVersion",
        ),
        (
            "o=glue",
            f"(&(objectClass=GLUE2Endpoint)(GLUE2EndpointURL=*){match_any('GLUE2EndpointInterfaceName', *PROTOCOLS)})",
            "GLUE2EndpointURL GLUE2EndpointServiceForeignKey GLUE2EndpointInterfaceName GLUE2EndpointInterfaceVersion",
        ),
        ("o=glue", f"(&(objectClass=GLUE2Service)(GLUE2ServiceID={SERVICE_ID}))", "GLUE2ServiceAdminDomainForeignKey"),
    ],
    "DIRAC": [
        ("o=glue", f"(&(objectClass=GLUE2Policy){match_any('GLUE2PolicyRule', 'VO:ops', 'vo:ops')})", ""),
        (
            "o=glue",
            f"(&(objectClass=GLUE2Share){match_any('GLUE2ShareID', f'urn:ogf:StorageService:{STORAGE_HOST}:ops')})",
            "",
        ),
        (
            "o=glue",
            "(&(objectClass=GLUE2ExecutionEnvironment)"
            f"{match_any('GLUE2ResourceID', f'{SERVICE_ID}:nodes', *range(999))})",
            "",
        ),
    ],
    "GridPP DIRAC": [
        ("o=glue", "(&(objectClass=GLUE2ComputingService)(GLUE2ServiceType=org.nordugrid.arex))", ""),
        *(
            (
                "o=glue",
                f"(&(objectClass={class_name})(|(&(GLUE2DomainID:dn:={SITE})(GLUE2ServiceID:dn:={SERVICE_ID}))){other_terms})",
                "",
            )
            for class_name, other_terms in [
                ("GLUE2ComputingShare", "(GLUE2ShareID=*)(GLUE2ComputingShareMappingQueue=*)"),
                ("GLUE2ComputingManager", ""),
                ("GLUE2ExecutionEnvironment", ""),
                ("GLUE2MappingPolicy", ""),
            ]
        ),
    ],
    "ARC": [("o=glue", "(&(!(GLUE2GroupID=ComputingActivities))(!(ObjectClass=GLUE2ComputingActivity)))", "")],
    "APEL": [
        (SITE_BASE, "(objectclass=GlueCE)", "GlueCECapability GlueCEUniqueID GlueClusterUniqueID"),
        (SITE_BASE, "(objectclass=GlueSubcluster)", "GlueChunkKey GlueHostBenchmarkSI00"),
        (SITE_BASE, f"(GlueClusterName={CE_HOST})", "GlueForeignKey"),
    ],
    "glue-validator": [("o=grid", "(objectClass=*)", ""), ("o=glue", "(objectClass=*)", "")],
}
