"""No module imports itself through others. `lint-imports` checks which way the layers point."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import plan_and_execute

PACKAGE = Path(plan_and_execute.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(path):
    """Every import, also those inside functions and under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_there_is_no_import_circle():
    imports = {name: MODULES.keys() & imported_by(path) for name, path in MODULES.items()}
    assert "plan_and_execute._plan.drawing.diagrams" in imports["plan_and_execute._plan.plan"]
    TopologicalSorter(imports).prepare()  # its error names the modules of a circle
