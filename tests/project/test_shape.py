"""What import-linter cannot hold: no vendor's name in the code that serves all targets."""

import re

from paths import ROOT

VENDORS = re.compile(r"qnn|\bhtp|executorch|openvino|litert|onnxruntime|torch|sim:", re.IGNORECASE)
# The public functions' default, and a message about what Polygraphy's files can hold.
ALLOWED = ('DEFAULT_TARGET = "onnxruntime"', "is a pickled PyTorch tensor")


def test_generic_code_names_no_vendor():
    package = ROOT / "python/layerdiff"
    files = [
        file
        for file in (*package.rglob("*.py"), *(ROOT / "reports").glob("*.py"))
        if not file.is_relative_to(package / "targets")
        and not (file.is_relative_to(package / "models") and file.parent.name != "models")
    ]
    found = [
        line.strip()
        for file in files
        for line in file.read_text().splitlines()
        if VENDORS.search(line)
    ]
    assert found
    assert [line for line in found if not any(text in line for text in ALLOWED)] == []
