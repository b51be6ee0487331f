"""What `pip install` leaves."""

import ast
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import layerdiff
from layerdiff import _core

PACKAGE = Path(layerdiff.__file__).parent


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux wheels carry HDF5")
def test_the_package_loads_neither_hdf5_nor_highway_from_the_system():
    code = "import layerdiff; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    loaded = {
        Path(line.split(maxsplit=5)[5]).parent
        for line in maps
        if "libhdf5" in line or "libhwy" in line
    }
    # They are carried, or belong to the conda environment, or are linked into the extension.
    assert loaded <= {PACKAGE.resolve() / "lib", Path(sys.prefix).resolve() / "lib"}


def test_the_package_has_the_licences_of_what_it_links():
    licences = {file.stem for file in metadata.files("layerdiff") if "licences" in file.parts}
    assert licences >= {"Eigen", "HDF5", "Highway", "libaec", "nlohmann_json", "pybind11", "xxHash"}


def test_the_stubs_name_all_that_the_extension_has():
    def names(body):
        targets = [getattr(node, "target", node) for node in body]
        return {getattr(target, "name", getattr(target, "id", None)) for target in targets}

    def public(thing):
        return {name for name in vars(thing) if not name.startswith("_")}

    assert (PACKAGE / "py.typed").exists()
    stubs = ast.parse((PACKAGE / "_core.pyi").read_text()).body
    assert public(_core) <= names(stubs)
    for node in stubs:
        if isinstance(node, ast.ClassDef):
            assert public(getattr(_core, node.name)) <= names(node.body), node.name
