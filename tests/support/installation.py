"""An installation that every user can run, for tests of a node that drops root privileges."""

import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.files import write_script
from tests.support.processes import ROOT, run_command

NOBODY = pwd.getpwnam("nobody")


@contextmanager
def create_public_installation():
    """Yield a world-readable virtual environment with `bin/infosys`."""
    python = Path("/usr/bin/python3")
    if not python.exists() or run_command(python, "-V").stdout.split(".")[1] != str(sys.version_info.minor):
        python = Path(sys.executable).resolve()  # the link may be in a private directory
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        directory.chmod(0o755)
        run_command(python, "-m", "venv", "--without-pip", directory, check=True)
        libraries = Path(sysconfig.get_path("purelib"))
        if run_command("test", "-r", libraries, user=NOBODY.pw_uid).returncode:
            libraries = shutil.copytree(libraries, directory / "libraries")
        (site_packages,) = directory.glob("lib/*/site-packages")
        shutil.copytree(ROOT / "infosys", site_packages / "infosys")
        (site_packages / "libraries.pth").write_text(f"{libraries}\n")
        write_script(directory / "bin/infosys", f'exec {directory}/bin/python -I -m infosys "$@"')
        try:
            run_command(directory / "bin/python", "-c", "import json", user=NOBODY.pw_uid, check=True)
        except PermissionError, subprocess.CalledProcessError:
            pytest.skip("needs a Python of this version that every user can run")
        yield directory
