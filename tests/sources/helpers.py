"""Helpers for tests of sources that run a real node."""

import signal

from tests.support.files import write_file, write_script
from tests.support.ldap import search_entries
from tests.support.processes import wait_until


def build_print_command(text):
    """Return a shell command that prints `text`."""
    return f"cat <<'END'\n{text}END\n"


def build_ldap_url(host, vo_name):
    return f"ldap://{host}:2170/mds-vo-name={vo_name},o=grid"


def write_bdii_conf(directory, **variables):
    """Create BDII's three source directories and a bdii.conf in `directory`. `variables` get the prefix BDII_."""
    for name in "ldif", "provider", "plugin":
        (directory / name).mkdir(parents=True, exist_ok=True)
        variables[f"{name.upper()}_DIR"] = directory / name
    return write_file(directory / "bdii.conf", "".join(f"BDII_{name}={value}\n" for name, value in variables.items()))


def build_provider_settings(directory, name, output, before="", **settings):
    """Return the settings of a provider that runs the shell code `before`, then prints `output` from NAME.txt."""
    output_file = write_file(directory / f"{name}.txt", output)
    return {"command": write_script(directory / name, f"{before}\ncat {output_file}"), **settings}


def build_gris_settings(*providers):
    return {"host_providers": False, "providers": providers}


def search_queue_states(url, base="o=grid"):
    """Return the GlueCEStateStatus of each queue, by its ID."""
    entries = search_entries(url, base, "(objectClass=GlueCE)").values()
    return {entry["GlueCEUniqueID"][0]: entry["GlueCEStateStatus"][0] for entry in entries}


def search_source_statuses(url):
    """Return each source's attributes in o=infosys, without the prefix Infosys, by the source's name."""
    entries = search_entries(url, "o=infosys", "(objectClass=InfosysSourceStatus)").values()
    return {
        entry["InfosysSource"][0]: {name.removeprefix("Infosys"): values[0] for name, values in entry.items()}
        for entry in entries
    }


def reload_node(node):
    """Send SIGHUP to `node`, and wait until it has reloaded its configuration."""
    reload_count = node.log.count("reloaded")
    node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: node.log.count("reloaded") > reload_count)
