"""Independent checks of the provider's output: slapd's schema checks, the validator, and ldapsearch through a GIIS."""

import re
from contextlib import contextmanager

from tests.batch.output import ProviderOutput
from tests.support.files import write_config
from tests.support.processes import BIN, find_free_port, run_command, run_infosys, start_node, wait_until

CACHE_SECONDS = 1
_SCHEMA_NAMES = ("core", "Glue-CORE", "Glue-MDS", "Glue-CE", "Glue-CESEBind", "GLUE20")
SCHEMA_FILES = [f"/etc/ldap/schema/{name}.schema" for name in _SCHEMA_NAMES]
_BASE_RECORDS = {
    "o=grid": "dn: Mds-Vo-name=resource,o=grid\nobjectClass: Mds\nMds-Vo-name: resource\n",
    "o=glue": "dn: GLUE2GroupID=resource,o=glue\nobjectClass: GLUE2Group\nGLUE2GroupID: resource\n",
}


def assert_loads_into_slapd(directory, output):
    """With `value-check`, slapadd checks entries as the server does."""
    for suffix, base_record in _BASE_RECORDS.items():
        database = directory / suffix
        database.mkdir()
        includes = "".join(f"include {schema}\n" for schema in SCHEMA_FILES)
        backend = f"moduleload back_mdb\ndatabase mdb\ndbnosync\nsuffix {suffix}\ndirectory {database}\n"
        (database / "slapd.conf").write_text(includes + backend)
        records = [record for record in output.text.split("\n\n") if re.match(f"dn: Glue.*{suffix}\n", record, re.I)]
        assert records
        text = "\n\n".join([f"dn: {suffix}\nobjectClass: organization\no: {suffix[2:]}", base_record, *records, ""])
        result = run_command("slapadd", "-f", database / "slapd.conf", "-o", "value-check=yes", input=text)
        assert result.returncode == 0, result.stderr


def assert_passes_validation(directory, output):
    (directory / "output.ldif").write_text(output.text)
    result = run_infosys("validate", directory / "output.ldif")
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def start_gris_and_giis(directory, env, **batch_settings):
    """Start a GRIS with the provider and a GIIS that it registers with. Yield a function that reads their entries."""
    giis_port = find_free_port()
    variables = {name: env[name] for name in env if name.startswith(("PATH", "SLURM_", "SGE_", "CONDOR_", "LD_"))}
    giis_file = write_config(directory / "giis.yaml", giis={"name": "site", "policy": "(Mds-Service-hn=127.0.0.1)"})
    gris_file = directory / "gris.yaml"
    command = [BIN / "infosys", "provide", "batch", "--config", gris_file]
    write_config(
        gris_file,
        gris={"providers": [{"command": command, "cachetime": CACHE_SECONDS}]},
        register=[{"giis": f"ldap://127.0.0.1:{giis_port}/Mds-Vo-name=site,o=grid", "cachettl": CACHE_SECONDS}],
        batch={"layout": "gris", "state_file": "batch.json", "environment": variables, **batch_settings},
    )
    with start_node("-c", giis_file, port=giis_port) as giis, start_node("-c", gris_file) as gris:

        def read_output():
            """Return GLUE 1.3 and MDS-2 from the GIIS, and GLUE 2 from the GRIS."""
            searches = (giis.url, "Mds-Vo-name=site,o=grid"), (gris.url, "o=glue")
            results = [run_command("ldapsearch", "-xLLL", "-H", url, "-b", base) for url, base in searches]
            return ProviderOutput("".join(result.stdout for result in results))

        wait_until(lambda: " registered with " in giis.log)
        assert read_output().find_entries("GlueCE"), giis.log + gris.log
        yield read_output
