"""A stand-in for Qualcomm's SDK, with a device."""

import json
import os
import sys

import layerdiff
from paths import ROOT, STAND_INS
from qnn_files import Converted

ANDROID, HOST, OE = "aarch64-android", "x86_64-linux-clang", "aarch64-oe-linux-gcc11.2"
COMMON = ["System", "ModelDlc", "Cpu", "Htp", "HtpNetRunExtensions", "Lpai", "LpaiNetRunExtensions"]
DEVICE = [
    "Gpu",
    "GpuNetRunExtensions",
    "HtpPrepare",
    "HtpV75Stub",
    "HtpV81Stub",
    "Dsp",
    "DspV66Stub",
]
LIBRARIES = {
    HOST: COMMON,
    ANDROID: [*COMMON, *DEVICE, "LpaiStub", "NetRunDirectV81Stub"],
    OE: [*COMMON, *DEVICE],
    "hexagon-v66/unsigned": ["DspV66Skel"],
    "hexagon-v75/unsigned": ["HtpV75Skel"],
    "hexagon-v81/unsigned": ["HtpV81Skel", "NetRunDirectV81Skel", "HexagonSkel_dspApp"],
    "lpai-v6/unsigned": ["Lpai", "LpaiSkel", "LpaiNetRunExtensions"],
}


class Bench:
    def __init__(self, root):
        self.root = root
        self.sdk = root / "the SDK's $home"
        self.device_dir = root / "dev ice;'x"
        self.device_dir.mkdir()
        (self.device_dir / "theirs").touch()
        for platform, names in LIBRARIES.items():
            (self.sdk / "lib" / platform).mkdir(parents=True)
            for name in names:
                (self.sdk / "lib" / platform / f"libQnn{name}.so").write_text("a stand-in")
        path = os.pathsep.join(map(str, [ROOT / "tests/support", ROOT / "benchmarks"]))
        for platform in (HOST, ANDROID, OE):
            program = self.sdk / "bin" / platform / "qnn-net-run"
            program.parent.mkdir(parents=True)
            program.write_text(
                f"#!/bin/sh\nPYTHONPATH='{path}' exec '{sys.executable}' '{STAND_INS}/qnn_net_run.py' \"$@\"\n"
            )
            program.chmod(0o755)

    def options(self, file="libcnn.so", story=(), net_json=True, **options):
        story = {"log": str(self.root / "log"), **dict(story)}
        self.converted = Converted(quantised=story.get("quantised", False))
        (self.root / file).write_text(json.dumps(story))
        if net_json:
            (self.root / "cnn_net.json").write_text(json.dumps(self.converted.net()))
        if "device" in options:
            options["device_dir"] = self.device_dir
        return {"sdk": self.sdk, "model": self.root / file, **options}

    def check(self, *arguments, **keywords):
        options = self.options(*arguments, **keywords)
        return layerdiff.check(
            self.converted.model, "qnn-net-run", self.converted.inputs, options=options
        )

    def runs(self):
        return [json.loads(line) for line in (self.root / "log").read_text().splitlines()]
