import pytest
from lxml import etree

from tests.bench.make_grid import write_grid
from tests.support.processes import start_node


@pytest.fixture(scope="package")
def grid_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grid")
    write_grid(directory, site_count=3)
    return directory


@pytest.fixture(scope="package")
def grid_node(grid_directory):
    with start_node("--ldif", grid_directory, http=True) as node:
        yield node


@pytest.fixture(scope="package")
def xsd(samples):
    return etree.XMLSchema(file=str(samples / "emi-es/schema/GLUE2-hierarchical.xsd"))
