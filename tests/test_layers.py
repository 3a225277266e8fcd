"""Each package imports only from earlier layers. Lazy, local and type-only imports count."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

import evalplan

PACKAGE_DIRECTORY = Path(evalplan.__file__).parent
LAYERS = [
    ("errors", "parameters", "results", "bundle", "runs", "config"),
    ("stats",),
    ("recording",),
    ("tables",),
    ("harnesses",),
    ("readers",),
    ("regression",),
    ("costs",),
    ("judges",),
    ("planning",),
    ("execution",),
    ("reporting", "plots"),
    ("cli",),
    ("__init__", "__main__"),
]
LAYER_INDEX = {package: index for index, packages in enumerate(LAYERS) for package in packages}


def is_exempt(importer, imported):
    """A result renders itself through `reporting`, and the simulated harness is a program."""
    is_rendering = importer == "evalplan.results" and get_package(imported) == "reporting"
    return is_rendering or importer == "evalplan.harnesses.simulated"


def get_package(module):
    return [*module.split("."), "__init__"][1]


def parse_modules(directory):
    """Return the syntax tree of each module, by dotted name. A package ends in `.__init__`."""
    return {
        ".".join(path.relative_to(directory.parent).with_suffix("").parts): ast.parse(
            path.read_text("utf-8")
        )
        for path in sorted(directory.rglob("*.py"))
    }


def list_imported_names(module, tree):
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=source, names=aliases, level=level):
                parts = [*(module.split(".")[:-level] if level else ()), *filter(None, [source])]
                yield from (".".join([*parts, alias.name]) for alias in aliases)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name


def resolve_module(name, modules):
    """Return the module that defines the dotted `name`, or None if it is in another project."""
    while name:
        for candidate in (name, f"{name}.__init__"):
            if candidate in modules:
                return candidate
        name = name.rpartition(".")[0]
    return None


def build_import_graph(modules):
    return {
        module: {
            imported
            for name in list_imported_names(module, tree)
            if (imported := resolve_module(name, modules)) not in (None, module)
            and not is_exempt(module, imported)
        }
        for module, tree in modules.items()
    }


def find_layer_violations(modules):
    return sorted(
        f"{importer} -> {imported}"
        for importer, imports in build_import_graph(modules).items()
        for imported in imports
        if LAYER_INDEX[get_package(imported)] > LAYER_INDEX[get_package(importer)]
    )


def find_cycles(modules):
    """Return import cycles, removing one edge of each until none remains."""
    graph, cycles = build_import_graph(modules), []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            graph[cycle[0]].remove(cycle[1])
            cycles.append(" -> ".join(cycle))
        else:
            return cycles


def find_duplicate_classes(modules):
    modules_by_class = defaultdict(list)
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                modules_by_class[node.name].append(module)
    return {name: homes for name, homes in modules_by_class.items() if len(homes) > 1}


@pytest.fixture(scope="module")
def modules():
    return parse_modules(PACKAGE_DIRECTORY)


def test_every_package_has_a_layer(modules):
    assert {get_package(module) for module in modules} == LAYER_INDEX.keys()


def test_imports_follow_the_layers(modules):
    assert find_layer_violations(modules) == []


def test_imports_have_no_cycle(modules):
    assert find_cycles(modules) == []


def test_class_names_are_unique(modules):
    assert find_duplicate_classes(modules) == {}


@pytest.fixture
def plant_modules(tmp_path):
    """Return a function that parses a small package with the given sources."""

    def plant(sources):
        empty_files = ["__init__.py", "cli/__init__.py", "cli/gate.py", "stats/__init__.py"]
        for name, source in (dict.fromkeys(empty_files, "") | sources).items():
            path = tmp_path / "evalplan" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        return parse_modules(tmp_path / "evalplan")

    return plant


@pytest.mark.parametrize(
    ("source", "imported"),
    [
        ("import evalplan.cli.gate", "cli.gate"),
        ("from evalplan.cli import gate", "cli.gate"),
        ("from evalplan import cli", "cli.__init__"),
        ("from evalplan import plan", "__init__"),
        ("from ..cli.gate import run", "cli.gate"),
        ("lazy from evalplan.cli.gate import run", "cli.gate"),
        ("def run():\n    import evalplan.cli.gate", "cli.gate"),
        ("if TYPE_CHECKING:\n    from evalplan.cli.gate import Options", "cli.gate"),
        ("importlib.import_module('evalplan.cli.gate')", "cli.gate"),
    ],
)
def test_find_layer_violations_detects_each_form_of_import(plant_modules, source, imported):
    modules = plant_modules({"stats/power.py": source, "cli/costs.py": "import evalplan.stats"})
    assert find_layer_violations(modules) == [f"evalplan.stats.power -> evalplan.{imported}"]


def test_find_cycles_detects_a_lazy_cycle_within_a_layer(plant_modules):
    sources = {"stats/a.py": "from . import b", "stats/b.py": "lazy from evalplan.stats.a import f"}
    assert find_cycles(plant_modules(sources)) == [
        "evalplan.stats.a -> evalplan.stats.b -> evalplan.stats.a"
    ]


def test_find_duplicate_classes_names_both_modules(plant_modules):
    modules = plant_modules({"stats/a.py": "class Rule: ...", "stats/b.py": "class Rule: ..."})
    assert find_duplicate_classes(modules) == {"Rule": ["evalplan.stats.a", "evalplan.stats.b"]}
