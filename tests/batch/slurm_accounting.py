"""slurmdbd and MariaDB for a test cluster. Both listen on fixed ports, so they are started only in the sandbox."""

from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL

from tests.support.files import write_file
from tests.support.processes import is_listening, run_command, run_in_background, wait_until

PACKAGES = ("slurmdbd", "mariadb-server")
SETTINGS = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={directory}/munge/socket
AccountingStorageEnforce=associations,limits
AccountingStorageTRES=gres/gpu
"""
# Each account has the user of the same name.
ACCOUNTS = ("daemon", "bin")
PARTITION_QOS = "limited"
_DATABASE_PORT = 3306
_SLURMDBD_PORT = 6819
_SLURMDBD_SETTINGS = """\
AuthType=auth/munge
AuthInfo=socket={directory}/munge/socket
DbdHost=localhost
SlurmUser=root
LogFile={directory}/slurmdbd.log
PidFile={directory}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


@contextmanager
def start_accounting(directory, env):
    """The `before_start` argument of `start_slurm_cluster`."""
    database_options = ["--no-defaults", f"--datadir={directory}/database", f"--tmpdir={directory}"]
    run_command("mariadb-install-db", *database_options, "--user=root", check=True)
    write_file(directory / "slurmdbd.conf", _SLURMDBD_SETTINGS.format(directory=directory), 0o600)
    server_options = ["--user=root", "--skip-grant-tables", "--bind-address=127.0.0.1", f"--socket={directory}/sql"]
    with ExitStack() as stack:
        stack.enter_context(run_in_background(["mariadbd", *database_options, *server_options], stderr=DEVNULL))
        wait_until(lambda: is_listening(_DATABASE_PORT), 60)
        stack.enter_context(run_in_background(["slurmdbd", "-D"], env=env, stdout=DEVNULL, stderr=DEVNULL))
        wait_until(lambda: is_listening(_SLURMDBD_PORT), 60)
        commands = [["cluster", "test"], ["qos", PARTITION_QOS], ["account", "parent"]]
        for name in ACCOUNTS:
            commands += [["account", name, "parent=parent"], ["user", name, f"account={name}"]]
        for arguments in commands:
            result = run_command("sacctmgr", "-i", "add", *arguments, env=env)
            assert result.returncode == 0, result.stdout + result.stderr
        yield
