"""Programs that were written for 0.1.0 build against the package that `cmake --install` writes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build/dev"
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(released LANGUAGES CXX)

find_package(layerdiff REQUIRED)
foreach(program cpp_backend diagnosis_user)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE layerdiff::layerdiff)
endforeach()
"""


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not (BUILD / "liblayerdiff.a").exists(), reason="needs `make setup`")
def test_released_programs_build_and_give_their_answers(released_folder, tmp_path):
    # As text files, the sources are out of the reach of the formatter and the linter.
    shutil.copyfile(released_folder / "cpp_backend.cpp.txt", tmp_path / "cpp_backend.cpp")
    shutil.copyfile(HERE / "diagnosis_user.cpp.txt", tmp_path / "diagnosis_user.cpp")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    cmake, prefix, build = Path(sys.executable).with_name("cmake"), tmp_path / "p", tmp_path / "b"
    output_of(cmake, "--install", BUILD, "--component", "core", "--prefix", prefix)
    output_of(cmake, "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of(cmake, "--build", build)

    for program, layer in (("cpp_backend", "squash"), ("diagnosis_user", "last")):
        result = json.loads(output_of(build / program))
        assert (result["schema"], result["verdict"]) == (1, "divergent")
        assert [(f["layer"], f["kind"]) for f in result["findings"]] == [(layer, "defect")]
