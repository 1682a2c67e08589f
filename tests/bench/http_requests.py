"""Typical requests to each HTTP interface of a node that serves the generated grid."""

import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.http.support import FREE_SLOTS_SQL, GET_RESOURCE_INFO, build_envelope, build_query_request

JOB = 'Executable = "a"; Requirements = other.GlueCEPolicyMaxWallClockTime >= 720;'
SHARES_SQL = FREE_SLOTS_SQL.replace("ops", "atlas")
_VO_SHARES = "ComputingShare[MappingPolicy/Rule='VO:atlas'][FreeSlots>500]"
# By label: the path, and the body if it is a POST.
API_REQUESTS = {
    "a VO's queues": ("/api/queues?vo=atlas", None),
    "all queues": ("/api/queues", None),
    "match": ("/match?vo=atlas", JOB.encode()),
    "search, all CEs": ("/api/search?" + urlencode({"filter": "(objectClass=GlueCE)"}), None),
    "SQL, three tables": ("/api/sql", SHARES_SQL.encode()),
    "SQL, the queue tables": ("/api/sql", b"SELECT Site, sum(FreeSlots) FROM Queue_VO WHERE VO = 'atlas' GROUP BY 1"),
    "ARC REST document": ("/arex/rest/1.0/info", None),
    "GetResourceInfo": ("/arex", build_envelope(GET_RESOURCE_INFO)),
    "XPath, a VO's free shares": ("/arex", build_query_request(f"//{_VO_SHARES}/ID")),
    "XPath, every element": ("/arex", build_query_request("//*[Path='/data/vo7.example.org']/ID")),
    "XQuery, a VO's free shares": (
        "/arex",
        build_query_request(f"for $s in //{_VO_SHARES} return $s/ID", "XQUERY 1.0"),
    ),
    "metrics": ("/metrics", None),
}


class RequestError(Exception):
    """The node answered with a status other than 200."""


def build_page_urls(site_name):
    """Return the path and query of each web page, by label."""
    pages = {
        "overview": ("/", {}),
        "sources": ("/sources", {}),
        "one source": ("/source", {"name": f"ldif/{site_name}.ldif"}),
        "queues": ("/queues", {}),
        "a VO's queues, sorted": ("/queues", {"vo": "atlas", "sort": "-free", "page": 3}),
        "tree, the sites": ("/tree", {"base": "Mds-Vo-name=local,o=grid"}),
        "tree, a filter": ("/tree", {"base": "o=grid", "filter": "(GlueCEStateFreeJobSlots>=100)"}),
        "tree, a foreign key": ("/tree", {"base": "o=glue", "filter": f"(GLUE2DomainID={site_name})"}),
        "tree, last page of all": ("/tree", {"filter": "(objectClass=*)", "page": 10**6}),
        "match": ("/matching", {"vo": "atlas", "job": JOB}),
    }
    return {label: f"{path}?{urlencode(query)}" for label, (path, query) in pages.items()}


def time_request(node, path, body=None):
    """Return the seconds until the whole response has been read."""
    with closing(HTTPConnection("127.0.0.1", node.http_port)) as client:
        start_time = time.perf_counter()
        client.request("POST" if body else "GET", path, body)
        response = client.getresponse()
        if response.status != 200:
            raise RequestError(f"status {response.status}: {response.read().decode()[-600:]}")
        while response.read1(1 << 20):
            pass
        return time.perf_counter() - start_time
