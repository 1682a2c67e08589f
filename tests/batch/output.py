"""Queries on the LDIF that the batch provider prints.

Each getter takes attribute names without their prefix, separated by spaces. It returns one value or a tuple, with
decimal values as integers. A name that is not an attribute is looked up among the `KEY=VALUE` items of OtherInfo.
"""

from infosys.ldap import ldif


def parse_entries(text):
    """Return each entry of the LDIF `text` as a dictionary of lists."""
    entries = []
    for _, record in ldif.split_records(text.encode()):
        entry = {}
        for name, value in filter(None, map(ldif.parse_line, ldif.unfold_lines(record))):
            entry.setdefault(name.decode(), []).append(value.decode())
        entries.append(entry)
    return entries


def select_values(entry, prefix, names):
    first_values = {name.lower(): values[0] for name, values in entry.items()}
    other_info = dict(value.split("=", 1) for value in entry.get("GLUE2EntityOtherInfo", ()))
    values = [first_values.get((prefix + name).lower(), other_info.get(name)) for name in names.split()]
    values = [int(value) if value and value.isdigit() else value for value in values]
    return tuple(values) if len(values) > 1 else values[0]


class ProviderOutput:
    def __init__(self, text, log=""):
        self.text = text
        self.log = log
        self.entries = parse_entries(text)

    def find_entries(self, object_class, **first_values):
        return [
            entry
            for entry in self.entries
            if object_class in entry.get("objectClass", ())
            and all(entry[name][0] == value for name, value in first_values.items())
        ]

    def list_values(self, object_class, names):
        return [select_values(entry, object_class, names) for entry in self.find_entries(object_class)]

    def get_values(self, object_class, names):
        """There must be exactly one entry of `object_class`."""
        (values,) = self.list_values(object_class, names)
        return values

    def find_ce(self, queue):
        (entry,) = self.find_entries("GlueCE", GlueCEName=queue)
        return entry

    def get_ce_values(self, queue, names):
        return select_values(self.find_ce(queue), "GlueCE", names)

    def find_views(self, queue):
        return [view for view in self.find_entries("GlueVOView") if view["GlueChunkKey"][0].endswith(f"-{queue}")]

    def get_view_values(self, queue, vo, names):
        (view,) = (view for view in self.find_views(queue) if view["GlueVOViewLocalID"] == [vo])
        return select_values(view, "GlueCE", names)

    def list_vos(self, queue):
        return sorted(view["GlueVOViewLocalID"][0] for view in self.find_views(queue))

    def find_share(self, queue, vo):
        policies = self.find_entries("GLUE2MappingPolicy", GLUE2PolicyRule=f"VO:{vo}")
        share_ids = [policy["GLUE2MappingPolicyShareForeignKey"] for policy in policies]
        shares = self.find_entries("GLUE2ComputingShare", GLUE2ComputingShareMappingQueue=queue)
        (share,) = (share for share in shares if share["GLUE2ShareID"] in share_ids)
        return share

    def get_share_values(self, queue, vo, names):
        return select_values(self.find_share(queue, vo), "GLUE2ComputingShare", names)

    def get_mds_values(self, queue, names):
        (entry,) = self.find_entries("MdsJobQueue", **{"Mds-Job-Queue-name": queue})
        return select_values(entry, "Mds-", names)

    @property
    def job_counts(self):
        """The running, waiting and held jobs of all VOs."""
        return self.get_values("GLUE2ComputingService", "RunningJobs WaitingJobs HeldJobs")

    @property
    def failure(self):
        return self.get_values("GLUE2Endpoint", "HealthStateInfo")
