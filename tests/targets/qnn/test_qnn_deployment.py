"""Chips, the user's own configuration, and the SA8797, against stand-ins."""

import importlib.util
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import layerdiff
from layerdiff.cli import app
from layerdiff.targets.qnn.chips import CHIPS
from networks import blamed
from qnn_bench import ANDROID, OE, SIGNED
from qnn_files import Converted

SA8797 = {"story": {"device": "SA8797"}, "device": "adb", "soc_model": "SA8797"}
SKELETON = "fastrpc/libQnnHtpV81Skel.so"


def notes_of(result):
    return " ".join(result.to_dict()["notes"])


def test_the_chips_agree_with_executorch():
    package = importlib.util.find_spec("executorch")
    if not package:
        pytest.skip("ExecuTorch is not installed")
    # Importing its Qualcomm backend would download the SDK.
    folder = Path(next(iter(package.submodule_search_locations)))
    schema = (folder / "backends/qualcomm/serialization/qc_schema.py").read_text()
    theirs = {n: (int(s), int(v)) for n, s, v in re.findall(r"(\w+) = (\d+)  # v(\d+)", schema)}
    assert len(theirs) > 20
    assert {name: (CHIPS[name].soc_model, CHIPS[name].htp_arch) for name in theirs} == theirs


@pytest.mark.parametrize(
    ("options", "soc_model", "precision"),
    [
        ({}, 57, "fp16"),
        ({"soc_model": 0}, 57, "fp16"),
        ({"hexagon": "v73"}, 43, "fp16"),
        ({"soc_model": "SM8350"}, 30, "fp32"),
    ],
)
def test_the_hosts_htp_gets_a_chip_and_the_values_give_the_format(
    bench, options, soc_model, precision
):
    data = bench.check(**options).to_dict()
    assert bench.runs[-1]["settings"]["devices"][0]["soc_model"] == soc_model
    assert (data["verdict"], data["precision"]["format"]) == ("match", precision)
    assert data["environment"]["simulated"]


@pytest.mark.parametrize("fp16", [False, True])
def test_a_dump_of_the_htp_has_the_format_that_its_values_show(tmp_path, fp16):
    result = layerdiff.check(*Converted(quantised=False).write(tmp_path, fp16=fp16, backend="Htp"))
    assert result.verdict == "match"
    assert result.to_dict()["precision"]["format"] == ("fp16" if fp16 else "fp32")
    assert ("hides every fault of fp16" in notes_of(result)) != fp16


@pytest.mark.parametrize("quantised", [False, True])
def test_a_chip_without_fp16_is_said_to_lack_it(bench, quantised):
    result = bench.check(story={"quantised": quantised}, soc_model="QCS6490", device="adb")
    assert result.verdict == ("match" if quantised else "inconclusive")
    assert ("QCS6490 has no fp16" in str(result)) != quantised


def user_config(folder, settings, **rest):
    """As it lay on a device."""
    (folder / "htp.json").write_text(json.dumps(settings))
    extensions = {
        "shared_library_path": "/data/app/libQnnHtpNetRunExtensions.so",
        "config_file_path": "/data/app/htp.json",
    }
    (folder / "config.json").write_text(json.dumps({"backend_extensions": extensions, **rest}))
    return folder / "config.json"


@pytest.mark.parametrize("place", [{}, {"device": "adb"}])
def test_the_users_configuration_is_merged_with_ours(bench, place):
    (bench.root / "table.bin").write_text("their table")
    settings = {
        "graphs": [{"graph_names": ["other"], "O": 3}],
        "devices": [{"soc_id": 57, "pd_session": "unsigned"}],
        "table_path": "table.bin",
    }
    file = user_config(bench.root, settings, context_configs={"context_priority": "high"})
    result = bench.check(config_file=file, device_options="device_id:1;core_id:0", **place)
    assert result.verdict == "match"
    run = bench.runs[-1]
    assert run["settings"]["graphs"] == settings["graphs"]
    assert run["settings"]["devices"] == [
        {"soc_id": 57, "soc_model": 57, "dsp_arch": "v75", "pd_session": "unsigned"}
    ]
    assert run["config"]["context_configs"] == {"context_priority": "high"}
    assert (run["table"], run["device_options"]) == ("their table", "device_id:1;core_id:0")
    assert "is for the graph other" in notes_of(result)


def test_a_configuration_without_extensions_is_passed_on(bench):
    (bench.root / "c.json").write_text('{"graph_configs": [{"graph_priority": "low"}]}')
    bench.check(backend="cpu", config_file=bench.root / "c.json")
    assert bench.runs[-1]["config"] == {"graph_configs": [{"graph_priority": "low"}]}


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"devices": [{"soc_id": 43}]}, {"soc_model": "SM8650"}, "SM8650, but .* soc_id 43"),
        ({"devices": [{"dsp_arch": "v73"}]}, {"hexagon": "v75"}, "v75, but .* dsp_arch v73"),
        ({}, {"backend": "gpu", "device": "adb"}, "is for libQnnHtpNetRunExtensions.so"),
        ([], {}, "not a JSON object"),
        ({}, {"op_packages": "libmine.so"}, "LIBRARY:PROVIDER"),
        ({}, {"op_packages": "libmine.so:Provider"}, "cannot read the file libmine.so"),
        ({}, {"device_options": "0"}, "KEY:VALUE"),
    ],
)
def test_a_configuration_that_cannot_be_kept_is_refused(bench, settings, options, message):
    with pytest.raises(layerdiff.InputError, match=message):
        bench.check(config_file=user_config(bench.root, settings), **options)


def test_a_backends_settings_are_not_taken_for_the_configuration(bench):
    user_config(bench.root, {"devices": []})
    with pytest.raises(layerdiff.InputError, match="holds a backend's settings"):
        bench.check(config_file=bench.root / "htp.json")


def test_op_packages_of_one_name_reach_both_processors(bench):
    entries = []
    for target in ("CPU", "HTP"):
        (bench.root / target).mkdir()
        (bench.root / target / "lib mine.so").write_text(f"for the {target}")
        entries.append(f"{bench.root / target}/lib mine.so:Provider:{target}")
    bench.check(device="adb", soc_model="SM8650", op_packages=",".join(entries))
    assert bench.runs[-1]["packages"] == [
        ["for the CPU", "Provider", "CPU"],
        ["for the HTP", "Provider", "HTP"],
    ]


@pytest.mark.parametrize("platform", [ANDROID, OE])
@pytest.mark.parametrize(
    "options", [{}, {"backend": "lpai"}, {"backend": "lpai", "direct_mode": 1}]
)
def test_the_sa8797_runs_each_backend_and_is_left_as_it_was(bench, platform, options):
    bench.add_libraries(SIGNED)
    assert bench.check("cnn.bin", **SA8797, platform=platform, **options).verdict == "match"
    assert bench.is_untouched()
    assert not list((bench.system / "fastrpc").iterdir())


def test_where_sources_disagree_there_are_options(bench):
    options = {"signed": 0, "dsp_path": "parent", "lpai_target_env": "arm", "lpai_version": "v6"}
    result = bench.check(
        "cnn.bin", device="adb", soc_model="SA8397", backend="lpai", direct_mode=1, **options
    )
    (run,) = bench.runs
    assert result.verdict == "match"
    assert run["settings"] == {"lpai_backend": {"target_env": "arm", "enable_hw_ver": "v6"}}
    assert run["extensions"] == "lpai-v6/unsigned"
    assert Path(run["paths"]["ADSP_LIBRARY_PATH"]).parent == bench.device_dir


def test_signed_libraries_may_lie_elsewhere_and_the_users_device_wins(bench):
    (bench.root / "libQnnLpaiSkel.so").write_text("mine/signed")
    result = bench.check(
        "cnn.bin", **SA8797, backend="lpai", signed_dir=bench.root, device_options="device_id:2"
    )
    assert (result.verdict, bench.runs[0]["device_options"]) == ("match", "device_id:2")
    assert "your device_id of 2" in notes_of(result)


def test_all_that_is_missing_is_said_before_anything_is_pushed(bench):
    (bench.system / "fastrpc-rm").unlink()
    (bench.sdk / "lib" / OE / "libQnnSystem.so").unlink()
    kept = bench.root / "kept"
    with pytest.raises(layerdiff.InputError) as error:
        bench.check("cnn.bin", **SA8797, platform=OE, backend="lpai", direct_mode=1, keep=kept)
    for missing in (
        "libQnnSystem.so",
        "lpai-v5_1/signed/libQnnLpai.so",
        "lpai-v5_1/signed/libQnnLpaiNetRunExtensions.so",
        "signed/libQnnHexagonSkel_dspApp.so",
        "signed/libQnnNetRunDirectV81Skel.so",
        "-O signed=0",
        "fastrpc-rm is not running",
    ):
        assert missing in str(error.value)
    assert not re.search("push|mkdir", (kept / "commands.log").read_text().replace(str(kept), ""))


def test_a_skeleton_on_the_device_is_never_replaced(bench):
    (bench.system / SKELETON).write_text("hexagon-v81/unsigned")
    assert bench.check(**SA8797, platform=OE).verdict == "match"
    assert (bench.system / SKELETON).exists()
    (bench.system / SKELETON).write_text("another SDK's")
    with pytest.raises(layerdiff.InputError, match="on the device differs from"):
        bench.check(**SA8797, platform=OE)
    assert (bench.system / SKELETON).read_text() == "another SDK's"


def selftest(bench, **options):
    options = {"sdk": bench.sdk, "device": "adb", "device_dir": bench.device_dir, **options}
    arguments = ["selftest", "--target", "qnn-net-run", "-o", str(bench.root / "report.zip")]
    return CliRunner().invoke(app, arguments + [f"-O{k}={v}" for k, v in options.items()])


@pytest.mark.parametrize(
    "options",
    [{"soc_model": "SM8650"}, {"soc_model": "QCM6490"}, {"soc_model": "SM8850", "backend": "lpai"}],
)
def test_the_selftest_passes_on_a_healthy_device(bench, options):
    done = selftest(bench, **options)
    assert done.exit_code == 0, done.output
    assert not (bench.root / "report.zip").exists()
    assert bench.is_untouched()


def test_the_selftest_packs_what_shows_a_failure(bench):
    bench.story = {"spoil": ("pooled", np.negative)}
    (bench.system / "log").write_text("a private line\nfastrpc: a line of the loader\n")
    assert selftest(bench, soc_model="SM8650").exit_code == 1
    report = zipfile.ZipFile(bench.root / "report.zip")
    report.extractall(bench.root / "report")
    assert blamed(layerdiff.load(bench.root / "report/result.json")) == [("MaxPool", "defect")]
    names = report.namelist()
    assert "runs/run1/output/execution_metadata.yaml" in names
    assert "runs/run1/output/Result_0/pooled.raw" in names
    assert not [name for name in names if name.endswith((".so", "qnn-net-run"))]
    assert b"--debug" in report.read("runs/commands.log")
    assert b"2.0.0" in report.read("sdk.yaml")
    assert b"libQnnHtpV75Skel.so" in report.read("sdk.txt")
    assert b"of the loader" in report.read("commands.log")
    assert b"a private line" not in report.read("commands.log")


def test_the_selftest_reports_a_converter_that_fails(bench):
    converter = bench.sdk / "bin/x86_64-linux-clang/qairt-converter"
    converter.write_text("#!/bin/sh\necho wrong Python; exit 1\n")
    done = selftest(bench, soc_model="SM8650")
    assert (done.exit_code, "-O model=FILE" in done.output) == (3, True)
    report = zipfile.ZipFile(bench.root / "report.zip")
    assert b"wrong Python" in report.read("commands.log")
    assert "model.onnx" in report.namelist()
