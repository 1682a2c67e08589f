"""Reads the client settings of gLite's WMS: glite_wms.conf and its environment variables."""

import os
from dataclasses import replace
from pathlib import Path

from infosys.broker.classad import syntax_tree
from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.jdl import read_jdl, read_job_file
from infosys.broker.job import Job, get_list_items
from infosys.errors import UserError

_BDII_PORT = 2170

# ClassAd expressions, by lowercase attribute name.
type WmsConfiguration = dict[str, syntax_tree.Expression]


def read_wms_configuration(path: Path) -> WmsConfiguration:
    """Return the attributes of the glite_wms.conf at `path`. gLite releases have kept them at three depths."""
    attributes = dict(read_jdl(read_job_file(path), str(path), EvaluationContext(), None)[0].attributes)
    for section_name in ("wmsclient", "jdldefaultattributes"):
        section = attributes.get(section_name)
        if isinstance(section, syntax_tree.RecordExpression):
            attributes |= section.get_attributes()
    return attributes


def apply_job_defaults(job: Job, configuration: WmsConfiguration) -> Job:
    """Return `job` with the VO and rank of `configuration` as defaults, and with the requirements of both."""
    attributes: WmsConfiguration = {
        name: configuration[name] for name in ("virtualorganisation", "rank") if name in configuration
    }
    attributes |= job.attributes
    if "requirements" in configuration:
        requirements = configuration["requirements"]
        if "requirements" in job.attributes:
            requirements = syntax_tree.Operation("&&", (job.attributes["requirements"], requirements))
        attributes["requirements"] = requirements
    return replace(job, attributes=attributes)


def get_default_endpoint(configuration: WmsConfiguration) -> str:
    """Return the first URL of GLITE_WMS_WMPROXY_ENDPOINT, WMProxyEndpoints in `configuration` and LCG_GFAL_INFOSYS."""
    compiler = ExpressionCompiler(configuration, EvaluationContext())
    configured_urls = get_list_items(compiler.compile(syntax_tree.Name("WMProxyEndpoints")).value, "WMProxyEndpoints")
    for url in (os.environ.get("GLITE_WMS_WMPROXY_ENDPOINT"), *configured_urls):
        if url:
            return str(url)
    bdii_address = os.environ.get("LCG_GFAL_INFOSYS", "").partition(",")[0].strip()
    if not bdii_address:
        raise UserError("name an infosys node or a BDII with --endpoint, or set LCG_GFAL_INFOSYS")
    if "://" in bdii_address:
        return bdii_address
    if ":" in bdii_address:
        return f"ldap://{bdii_address}"
    return f"ldap://{bdii_address}:{_BDII_PORT}"
