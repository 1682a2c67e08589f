"""The JSON API below `/api`, which openapi.yaml describes."""

from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import yaml

from infosys.glue.queue_record import QueueList, QueueQuery
from infosys.server.http import query_client
from infosys.server.http.messages import JSON, Handler, Request, Response, compute_etag
from infosys.server.http.query_protocol import Dialect, ResultFormat
from infosys.server.http.queues import get_queues
from infosys.server.http.search import search_entries


async def _run_sql(request: Request) -> Response:
    request.reject_unknown_parameters("query")
    statement = request.body.decode("utf-8-sig", "replace") or request.get_parameter("query")
    result = await query_client.run_query(request, Dialect.SQL, statement, ResultFormat.JSON)
    return Response(result, JSON, etag=compute_etag(result.hash.digest()))


async def _get_openapi(request: Request) -> Response:
    return Response(_build_openapi_document(), JSON)


@cache
def _build_openapi_document() -> bytes:
    """Complete openapi.yaml with the schemas and parameters that are defined as Python types."""
    from infosys.broker import Options, Report

    document = yaml.safe_load(files(__package__).joinpath("openapi.yaml").read_text())
    types = [Report, Options, QueueList, QueueQuery]
    _, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    document["paths"]["/api/queues"]["get"]["parameters"] += _describe_parameters(schemas.pop("QueueQuery"))
    document["paths"]["/match"]["post"]["parameters"] = _describe_parameters(schemas.pop("Options"))
    document["components"]["schemas"] |= schemas
    return msgspec.json.encode(document)


def _describe_parameters(object_schema: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "in": "query", "schema": schema} for name, schema in object_schema["properties"].items()]


ROUTES: dict[str, Handler] = {
    "GET /api/search": search_entries,
    "GET /api/queues": get_queues,
    "GET /api/sql": _run_sql,
    "POST /api/sql": _run_sql,
    "GET /api/openapi.json": _get_openapi,
}
