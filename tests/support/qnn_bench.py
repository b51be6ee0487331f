"""A stand-in for Qualcomm's SDK, with a device."""

import json
import marshal
import os
import shlex
import socketserver
import sys
import tempfile
import threading
import traceback
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import layerdiff
from paths import STAND_INS
from qnn_files import Converted

sys.path.append(str(STAND_INS))

import qnn_converters
import qnn_net_run

ANDROID, HOST, OE = "aarch64-android", "x86_64-linux-clang", "aarch64-oe-linux-gcc11.2"
COMMON = "System ModelDlc Cpu Htp HtpNetRunExtensions Lpai LpaiNetRunExtensions"
DEVICE = f"""{COMMON} Gpu GpuNetRunExtensions HtpPrepare HtpV68Stub HtpV75Stub HtpV81Stub Dsp
    DspV66Stub LpaiStub NetRunDirectV81Stub"""
LPAI, DIRECT = "Lpai LpaiSkel LpaiNetRunExtensions", "NetRunDirectV81Skel HexagonSkel_dspApp"
LIBRARIES = {
    HOST: COMMON,
    ANDROID: DEVICE,
    OE: DEVICE,
    "hexagon-v66/unsigned": "DspV66Skel",
    "hexagon-v68/unsigned": "HtpV68Skel",
    "hexagon-v75/unsigned": "HtpV75Skel",
    "hexagon-v81/unsigned": f"HtpV81Skel {DIRECT}",
    "lpai-v5_1/unsigned": LPAI,
    "lpai-v6/unsigned": LPAI,
}
SIGNED = {"hexagon-v81/signed": DIRECT, "lpai-v5_1/signed": LPAI}
PROGRAMS = {
    **{f"{platform}/qnn-net-run": qnn_net_run.net_run for platform in (HOST, ANDROID, OE)},
    f"{HOST}/qairt-dlc-to-json": qnn_converters.dlc_to_json,
    f"{HOST}/qairt-converter": qnn_converters.converter,
    f"{HOST}/qairt-quantizer": qnn_converters.quantizer,
    f"{HOST}/qnn-context-binary-generator": qnn_converters.binary_generator,
}


class _Relayed(socketserver.StreamRequestHandler):
    """Does the work of the program that stand_ins/relay.py was started as."""

    def handle(self):
        program, arguments, folder, environment = marshal.loads(self.rfile.read())
        call = SimpleNamespace(
            bench=self.server.bench,
            program=program,
            arguments=arguments,
            folder=Path(folder),
            environment=environment,
        )
        try:
            reply = None, PROGRAMS[program](call) or 0
        except SystemExit as ending:
            reply = ending.code, 0
        except Exception:
            reply = traceback.format_exc(), 0
        self.wfile.write(marshal.dumps(reply))


@cache
def _server():
    folder = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path must be short.
    server = socketserver.UnixStreamServer(f"{folder.name}/socket", _Relayed)
    server.folder = folder
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class Bench:
    """The newest one answers for the SDK's programs."""

    def __init__(self, root):
        self.root = root
        self.story = {}
        self.runs = []
        self._models = []
        _server().bench = self
        self.device_dir = root / "dev ice;'x"
        self.device_dir.mkdir()
        (self.device_dir / "theirs").touch()
        self.system = root / "system"
        (self.system / "fastrpc").mkdir(parents=True)
        (self.system / "fastrpc-rm").touch()
        self.sdk = root / "the SDK's $home"
        self.add_libraries(LIBRARIES)
        (self.sdk / "sdk.yaml").write_text("version: 2.0.0\n")
        relay = [sys.executable, "-IS", str(STAND_INS / "relay.py"), _server().server_address]
        for name in PROGRAMS:
            program = self.sdk / "bin" / name
            program.parent.mkdir(parents=True, exist_ok=True)
            program.write_text(f'#!/bin/sh\nexec {shlex.join([*relay, name])} "$@"\n')
            program.chmod(0o755)

    def plug_in(self, monkeypatch):
        """Makes the stand-in the only adb, and `scratch` the place for temporary folders."""
        monkeypatch.setenv("PATH", f"{STAND_INS}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("UNPLUGGED", str(self.root / "unplugged"))
        monkeypatch.setenv("DEVICE", str(self.system))
        for variable in ("QNN_SDK_ROOT", "QAIRT_SDK_ROOT", "ADSP_LIBRARY_PATH"):
            monkeypatch.delenv(variable, raising=False)
        (self.root / "scratch").mkdir()
        monkeypatch.setattr("tempfile.tempdir", str(self.root / "scratch"))
        return self

    def add_libraries(self, libraries):
        """Each holds the name of its folder."""
        for folder, names in libraries.items():
            (self.sdk / "lib" / folder).mkdir(parents=True)
            for name in names.split():
                (self.sdk / "lib" / folder / f"libQnn{name}.so").write_text(folder)

    def save(self, file, graphs):
        """Writes a file that stands for these converted graphs."""
        file.write_text(str(len(self._models)))
        self._models.append(graphs)

    def graphs_in(self, file):
        return self._models[int(Path(file).read_text())]

    def options(self, file="libcnn.so", story=(), net_json=True, converted=None, **options):
        """`converted` is the graph to check, or a list of graphs that ends with it."""
        self.story = dict(story)
        is_dlc = file.endswith(".dlc")
        quantised = self.story.get("quantised", False)
        graphs = converted or Converted(quantised=quantised, keeps_layout=is_dlc)
        graphs = graphs if isinstance(graphs, list) else [graphs]
        self.converted = graphs[-1]
        self.save(self.root / file, graphs)
        if net_json and not is_dlc:
            (self.root / "cnn_net.json").write_text(json.dumps(self.converted.net()))
        if "device" in options:
            options["device_dir"] = self.device_dir
        return {"sdk": self.sdk, "model": self.root / file, **options}

    def check(self, *arguments, inputs=None, **keywords):
        options = self.options(*arguments, **keywords)
        model, inputs = self.converted.model, inputs or self.converted.inputs
        return layerdiff.check(model, "qnn-net-run", inputs, options=options)

    def is_untouched(self):
        """Whether the device holds only what it held at first."""
        return [file.name for file in self.device_dir.iterdir()] == ["theirs"]
