"""The core's folders include each other one way, as docs/architecture.md draws them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Each may include only itself and what stands before it. The longest match counts.
ORDER = (
    *("tensor/", "comparators/", "graph/", "trace/", "ops/", "runtime/", "tasks/"),
    *("diagnosis/options.", "diagnosis/profile.", "diagnosis/budget.", "diagnosis/job."),
    *("diagnosis/acquire/", "diagnosis/measure/", "diagnosis/align/", "diagnosis/judge/"),
    *("diagnosis/causes/", "diagnosis/attribute/", "diagnosis/result/", "diagnosis/"),
    "tuning/",
)


def level(path):
    return ORDER.index(max((part for part in ORDER if path.startswith(part)), key=len))


def sources():
    for folder in ("src", "comparators"):
        for file in (ROOT / folder).rglob("*.*"):
            yield file.relative_to(ROOT).as_posix().removeprefix("src/"), file.read_text()


def test_no_folder_includes_a_later_one():
    includes = [
        (path, included)
        for path, code in sources()
        for included in re.findall(r'#include "(.*)"', code)
    ]
    assert includes
    assert [(path, included) for path, included in includes if level(included) > level(path)] == []


def test_only_one_file_includes_the_headers_of_an_operating_system():
    # The headers of standard C++ have no suffix.
    libraries = ("hdf5.h", "xxhash.h", "hwy/", "nlohmann/")
    files = {
        path
        for path, code in sources()
        for header in re.findall(r"#\s*include <(.*\..*)>", code)
        if not header.startswith(libraries)
    }
    assert files == {"tensor/system.cpp"}


def test_no_handler_can_swallow_an_interrupt():
    catches_all = re.compile(r"catch \((\.\.\.|const std::(exception|runtime_error)\b)")
    files = {path for path, code in sources() if catches_all.search(code)}
    assert files == {"tensor/parallel.cpp", "trace/writer.cpp"}  # Both throw it again.
