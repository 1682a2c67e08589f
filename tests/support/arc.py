"""The real information system of an ARC-CE, in a temporary directory and on loopback. It needs root."""

import os
import re
import shutil
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.bench.bdii import LDAP_TOOL_WRAPPER, find_daemon
from tests.support.files import write_file
from tests.support.processes import find_free_port, is_alive, is_listening, run_command, run_in_background, wait_until

ARC_DIRECTORY = Path("/usr/share/arc")
BDII_USER = "openldap"
needs_arc = [
    pytest.mark.peer(f"{ARC_DIRECTORY}/CEinfo.pl", f"{ARC_DIRECTORY}/create-bdii-config", "bdii-update", "unshare"),
    pytest.mark.skipif(os.getuid() != 0, reason="needs root"),
]

_ARC_CONF = """\
[common]
hostname = localhost
[mapping]
map_to_user = all nobody:nogroup
[lrms]
lrms = fork
[arex]
controldir = {directory}/control
sessiondir = {directory}/session
[arex/ws]
wsurl = https://localhost:443/arex
[arex/ws/jobs]
[gridftpd]
[gridftpd/jobs]
[infosys]
logfile = {directory}/infoprovider.log
[infosys/ldap]
port = {port}
user = {user}
slapd_hostnamebind = localhost
bdii_database = mdb
bdii_breathe_time = 1
infosys_ldap_run_dir = {directory}/infosys
bdii_run_dir = {directory}/run
bdii_log_dir = {directory}/log
bdii_tmp_dir = {directory}/tmp
bdii_var_dir = {directory}/var
[infosys/nordugrid]
[infosys/glue1]
resource_location = Oslo, Norway
resource_latitude = 59.94
resource_longitude = 10.72
cpu_scaling_reference_si00 = 2400
processor_other_description = Cores=4,Benchmark=9.8-HEP-SPEC06
glue_site_web = http://www.example.org
glue_site_unique_id = EXAMPLE
[infosys/glue2]
admindomain_name = EXAMPLE
[infosys/glue2/ldap]
[infosys/cluster]
[queue:grid]
"""
# The scripts always write to /run/arc, so they get a private /run.
_GENERATE_CONFIGURATION = f"""\
set -e
mount -t tmpfs none /run
{ARC_DIRECTORY}/create-slapd-config
{ARC_DIRECTORY}/create-bdii-config
cp /run/arc/arc-infosys-ldap.conf "$1/runtime.conf"
"""


@dataclass
class ArcSystem:
    directory: Path
    port: int

    @property
    def url(self):
        return f"ldap://127.0.0.1:{self.port}"

    @property
    def bdii_conf(self):
        return self.directory / "infosys/bdii.conf"

    @property
    def fifo(self):
        return self.directory / "infosys/ldif-provider.fifo"

    @property
    def pid_file(self):
        return self.directory / "run/bdii-update.pid"

    @property
    def log_file(self):
        return self.directory / "log/bdii-update.log"

    def run_information_provider(self):
        """Run CEinfo.pl once and save its XML, as A-REX does periodically."""
        result = run_command(ARC_DIRECTORY / "CEinfo.pl", "--config", self.directory / "runtime.conf")
        assert result.returncode == 0, result.stderr
        write_file(self.directory / "control/info.xml", result.stdout)

    @contextmanager
    def run_stock_bdii(self):
        """Run ARC's slapd and bdii-update, until they have published one output of CEinfo.pl and wait for the next."""
        # CEinfo.pl writes its output for the owner of the pid file.
        shutil.chown(write_file(self.pid_file, ""), BDII_USER)
        self.run_information_provider()
        self.pid_file.unlink()
        slapd_conf = self.directory / "infosys/bdii-slapd.conf"
        # ARC 6 writes this directive of the hdb backend, which OpenLDAP 2.5 has removed.
        slapd_conf.write_text(re.sub(r"(?m)^cachesize .*\n", "", slapd_conf.read_text()))
        slapd_command = [find_daemon("slapd"), "-d", "0", "-f", slapd_conf, "-h", self.url, "-u", BDII_USER]
        with run_in_background(slapd_command):
            wait_until(lambda: is_listening(self.port))
            command = [find_daemon("bdii-update"), "-c", self.bdii_conf, "-d"]
            result = run_command(*command, user=BDII_USER, env=get_ldap_tool_environment(self.directory))
            assert result.returncode == 0, result.stderr
            updater = psutil.Process(int(wait_until(lambda: self.pid_file.exists() and self.pid_file.read_text())))
            try:
                self._complete_first_cycle()
                yield
            finally:
                updater.suspend()  # so that it starts no further provider
                processes = [updater, *updater.children(recursive=True)]
                for process in filter(is_alive, processes):
                    os.kill(process.pid, signal.SIGKILL)
                wait_until(lambda: not any(map(is_alive, processes)))

    def _complete_first_cycle(self):
        """Signal each of the two providers, as CEinfo.pl does."""
        for wait_count in (1, 2):
            self._wait_for_fifo_reader(wait_count)
            self.fifo.write_bytes(b"")
        self._wait_for_fifo_reader(3)

    def _wait_for_fifo_reader(self, wait_count):
        wait_until(lambda: self.log_file.read_text().count("Start waiting for notification") == wait_count, 60)


def create_arc_system(directory):
    """Generate the configuration with ARC's own scripts in `directory`, which every user must be able to read."""
    port = find_free_port()
    for name in ("control", "session"):
        (directory / name).mkdir()
    arc_conf = write_file(directory / "arc.conf", _ARC_CONF.format(directory=directory, port=port, user=BDII_USER))
    command = ["unshare", "--mount", "sh", "-c", _GENERATE_CONFIGURATION, "sh", directory]
    result = run_command(*command, env=os.environ | {"ARC_CONFIG": str(arc_conf)})
    assert result.returncode == 0, result.stdout + result.stderr
    return ArcSystem(directory, port)


def get_ldap_tool_environment(directory):
    """Return an environment whose LDAP tools, which are written to `directory`, still accept -h and -p."""
    for tool in ("ldapadd", "ldapmodify", "ldapdelete", "ldapsearch"):
        write_file(directory / "bin" / tool, LDAP_TOOL_WRAPPER, 0o755)
    return {"PATH": f"{directory}/bin:{os.environ['PATH']}"}


def run_stock_pull(directory, url, site_name):
    """Return the LDIF that the stock pull provider, as ARC ships it, gives the site `site_name` for `url`."""
    url_list = write_file(directory / "stock-urls.conf", f"CE {url}\n")
    environment = get_ldap_tool_environment(directory) | {"GLITE_LOCATION_VAR": str(directory)}
    ldif = ""
    for option in ("-m", "-g"):
        command = [ARC_DIRECTORY / "glite-info-provider-ldap", "-c", url_list, option, site_name]
        result = run_command(*command, env=environment)
        assert result.returncode == 0, result.stderr
        ldif += result.stdout
    return ldif
