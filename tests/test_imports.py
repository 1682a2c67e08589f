import graphlib

import grimp


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("infosys", cache_dir=None)
    imports_by_module = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    sorted_modules = list(graphlib.TopologicalSorter(imports_by_module).static_order())  # raises CycleError
    assert sorted_modules.index("infosys.server.context") < sorted_modules.index("infosys.server.node")
