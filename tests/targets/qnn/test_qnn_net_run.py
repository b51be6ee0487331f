"""The driver of qnn-net-run, against stand-ins. No SDK and no device take part."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed
from qnn_bench import OE


@pytest.mark.parametrize("net_json", [True, False])
@pytest.mark.slow
def test_a_fault_is_found_on_the_host(bench, net_json):
    result = bench.check(story={"spoil": ("c2", np.negative)}, backend="cpu", net_json=net_json)
    assert blamed(result) == [("C2", "defect")]
    assert ["--debug" in run["arguments"] for run in bench.runs] == [False, True]
    assert not list((bench.root / "scratch").iterdir())


@pytest.mark.parametrize(
    ("options", "libraries", "settings"),
    [
        (
            {"soc_model": "SM8650", "story": {"quantised": True}},
            "Htp HtpNetRunExtensions HtpPrepare HtpV75Skel HtpV75Stub",
            {"devices": [{"soc_model": 57, "dsp_arch": "v75"}]},
        ),
        (
            {"soc_model": "sa8797", "platform": OE, "file": "cnn.dlc"},
            "Htp HtpNetRunExtensions HtpPrepare HtpV81Skel HtpV81Stub ModelDlc System",
            {"devices": [{"soc_model": 72, "dsp_arch": "v81"}]},
        ),
        (
            {"backend": "gpu", "precision_mode": "hybrid", "file": "other.so", "net_json": False},
            "Gpu GpuNetRunExtensions",
            {"graph_names": ["cnn"], "precision_mode": "hybrid"},
        ),
        ({"backend": "dsp"}, "Dsp DspV66Skel DspV66Stub", None),
        (
            {"backend": "lpai", "file": "cnn.bin"},
            "Lpai LpaiNetRunExtensions LpaiSkel LpaiStub System",
            {"lpai_backend": {"target_env": "adsp", "enable_hw_ver": "v6"}},
        ),
    ],
)
@pytest.mark.slow
def test_each_backend_gets_its_libraries_and_settings(bench, options, libraries, settings):
    assert bench.check(device="serial", **options).verdict == "match"
    last = bench.runs[-1]
    assert [f for f in last["files"] if f != "libmodel.so"] == [
        f"libQnn{n}.so" for n in libraries.split()
    ]
    assert last.get("settings") == settings
    assert last["paths"]["ADSP_LIBRARY_PATH"].startswith(str(bench.device_dir))
    assert bench.is_untouched()


@pytest.mark.slow
def test_direct_mode_keeps_the_binary_on_the_dsp(bench):
    story = {"built_with_taps": True, "spoil": ("c4", np.negative)}
    result = bench.check(
        "cnn.bin", story, device="adb", backend="lpai", direct_mode=1, hexagon="v81"
    )
    assert blamed(result) == [("C4", "defect")]
    (run,) = bench.runs
    assert "--direct_mode" in run["arguments"]
    assert run["config"]["context_configs"] == {"is_persistent_binary": True}
    assert not any("without taps" in note for note in result.to_dict()["notes"])


@pytest.mark.slow
def test_a_context_binary_without_taps_is_explained(bench):
    result = bench.check("cnn.bin", {"spoil": ("c4", np.negative)})
    assert result.verdict == "divergent"
    assert "--enable_intermediate_outputs" in str(result)


@pytest.mark.parametrize("options", [{"batch": 6}, {}])
@pytest.mark.slow
def test_taps_go_in_batches_when_asked_or_needed(bench, options):
    result = bench.check(
        story={"most_taps": 7, "spoil": ("c4", np.negative), "quantised": True}, **options
    )
    assert blamed(result) == [("C4", "defect")]
    assert any("--set_output_tensors" in run["arguments"] for run in bench.runs)


@pytest.mark.parametrize("trouble", ["hang", "unplug"])
@pytest.mark.slow
def test_a_lost_device_is_inconclusive_and_keeps_what_was_pulled(bench, trouble):
    story = {trouble: True}
    result = bench.check(
        story=story, device="serial", backend="cpu", timeout=3 if trouble == "hang" else 600
    )
    assert result.verdict == "inconclusive"
    (kept,) = (bench.root / "scratch").iterdir()
    assert str(kept) in str(result)
    assert (kept / "run0/output/Result_0/y.raw").is_file()


@pytest.mark.slow
def test_the_commands_of_a_dry_run_work_as_printed(bench):
    options = bench.options(
        device="serial", soc_model="SM8650", dry_run=1, keep=bench.root / "kept"
    )
    onnx.save(bench.converted.model, bench.root / "model.onnx")
    command = [
        sys.executable,
        "-m",
        "layerdiff",
        "check",
        bench.root / "model.onnx",
        "--target",
        "qnn-net-run",
    ]
    command += [f"-O{key}={value}" for key, value in options.items()]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert not bench.runs
    subprocess.run(["sh", "-ec", printed], check=True)
    assert (bench.root / "kept/run1/output/Result_0/c2.raw").is_file()
    assert bench.is_untouched()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "npu"}, "unknown backend 'npu'"),
        ({"device": "adb"}, "soc_model"),
        ({"device": "adb", "soc_model": "SM8550"}, "libQnnHtpV73Stub.so"),
        ({"backend": "lpai"}, "only context binaries"),
        ({"precision_mode": "fp16"}, "backend=gpu"),
        ({"timeout": "soon"}, "number of seconds"),
    ],
)
def test_wrong_options_are_refused(bench, options, message):
    with pytest.raises(layerdiff.InputError, match=message):
        bench.check(**options)
