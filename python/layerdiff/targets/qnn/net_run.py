"""The target `qnn-net-run`: the user's own SDK, on this host or on a device."""

from __future__ import annotations

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ... import _core
from ...common.files import empty_folder, readable, write_text
from ...contracts.backend import Arrays
from ...contracts.live import Context, Live, Lost, Runner
from ...contracts.raw_form import RawForm, channel_first, laid_out
from ...inputs import input_list
from . import deployment, net_json
from .deployment import Deployment, flag
from .devices import Adb, Host
from .lowering import Lowering
from .output_tree import OutputTree, result_folders

_OPTIONS = (
    "device",
    "device_dir",
    "net_json",
    "graph",
    "channel_last",
    "batch",
    "keep",
    "dry_run",
    "timeout",
)
_IMAGE_RANK = 4
_NO_TAPS = (
    "the context binary was built without taps, so the whole model is judged as one layer; "
    "build it again with qnn-context-binary-generator --enable_intermediate_outputs"
)


class NetRun(Runner):
    def __init__(self, context: Context) -> None:
        context.allow_only("qnn-net-run", *deployment.OPTIONS, *_OPTIONS)
        options = context.options
        self.deployment = Deployment(options, "device" in options)
        self._context = context
        self._dry_run = flag(options, "dry_run")
        net = net_json.find(
            options.get("net_json"), self.deployment.model, context.model.path, context.source.path
        )
        self.lowering = Lowering(context.model, net, dict(context.names))
        context.names.clear()
        self._outputs = self.lowering.outputs
        self._forms = self.lowering.input_forms()
        self._channel_last = flag(options, "channel_last", True)
        stem = self.deployment.model.stem.removeprefix("lib")
        converted_name = net.graph_name if net else ""
        self._graph = options.get("graph") or converted_name or stem
        self._taps = {
            self.lowering.tap(own, bool(net.tensors[name].quantiser)): name
            for name, own in self.lowering.aligned.items()
            if net and not net.tensors[name].is_input
        }
        batch = options.get("batch", "0")
        if not batch.isdecimal() or (int(batch) and not net):
            raise _core.InputError(
                "batch is a number of taps per run, and needs the model's _net.json"
            )
        self._batch = int(batch)
        if not self._dry_run:
            for file in self.deployment.files().values():
                readable(file, "model" if file == self.deployment.model else "SDK's file")

        timeout = context.timeout()
        self._keep = "keep" in options or self._dry_run
        self._local = empty_folder(
            options.get("keep") or tempfile.mkdtemp(prefix="layerdiff-")
        ).absolute()
        self.device: Host
        if "device" in options:
            parent = options.get("device_dir", "/data/local/tmp")
            self.device = Adb(options["device"], parent, timeout, self._dry_run)
        else:
            self.device = Host(str(self._local), timeout, self._dry_run)
        context.stack.callback(self._close)
        self._runs = 0
        self._pulled: list[Path] = []
        self._last: _core.Observation | None = None
        self._tapped_all = False
        self._failure = ""

    def _close(self) -> None:
        self.device.close()
        if not self._keep:
            shutil.rmtree(self._local)

    def observe(self, inputs: Arrays) -> _core.Observation:
        if not self._keep:  # The sample before has been judged.
            for folder in self._pulled:
                shutil.rmtree(folder)
        self._pulled, self._tapped_all = [], False
        try:
            return self._observe(inputs)
        except _core.TargetError as error:
            if not any(self._local.glob("run*/output")):
                raise
            self._keep = True
            raise _core.TargetError(f"{error}\nwhat was pulled is kept in {self._local}") from None

    def _observe(self, inputs: Arrays) -> _core.Observation:
        if self._dry_run:
            return self._rehearse(inputs)
        if self.deployment.is_context:
            observation = self._run(inputs, [])
            if self._outputs.issuperset(observation.tapped[0].recording.names()):
                self._context.notes.append(_NO_TAPS)
            return observation
        graph = self.lowering.graph or self._context.model.graph
        observation = _core.observe(_core.Backend(self), graph, inputs)
        assert self._last
        observation.opaque, observation.files = self._last.opaque, self._last.files
        return observation

    def _rehearse(self, inputs: Arrays) -> _core.Observation:
        if self.deployment.is_context:
            self._launch(inputs, [])
        else:
            _core.observe(
                _core.Backend(self), self.lowering.graph or self._context.model.graph, inputs
            )
        self.device.close()
        raise Lost(
            f"a dry run: nothing was run. The files that the commands use are in {self._local}"
        )

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return list(self._taps) or tappable

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        inner = [name for name in taps if name not in self._outputs]
        if 0 < self._batch < len(inner):
            raise _core.TargetError(f"a layer needs more taps than batch={self._batch} allows")
        flags = []
        if inner and not self._batch and not self._tapped_all:
            self._tapped_all = True
            flags = ["--debug"]
        elif inner and not self._taps:
            raise Lost(
                f"{self._failure}\n--debug failed, and tapping in batches needs the model's _net.json"
            )
        elif inner:
            flags = [
                "--set_output_tensors",
                f"{self._graph}:{','.join(self._taps[n] for n in inner)}",
            ]
        if self._dry_run:
            self._launch(inputs, flags)
            return _core.Recording([], inputs.__getitem__)
        try:
            self._last = self._run(inputs, flags)
        except _core.TargetError as error:
            self._failure = str(error)
            raise
        return self._last.tapped[0].recording

    def _form(self, name: str, shape: tuple[int, ...]) -> RawForm:
        """Unless told otherwise, the converter makes images and volumes channel-last."""
        known = self._forms.get(name, RawForm())
        moved = self._channel_last and len(shape) >= _IMAGE_RANK
        order = known.order or (channel_first(len(shape)) if moved else tuple(range(len(shape))))
        return RawForm(laid_out(shape, order), order)

    def _run(self, inputs: Arrays, flags: list[str]) -> _core.Observation:
        """The input layouts and the graph's name may be guesses. If the tool's metadata shows that
        a guess was wrong, it is run again."""

        def forms() -> list[RawForm]:
            return [self._form(name, x.shape) for name, x in inputs.items()]

        tree = self._results(inputs, flags)
        guessed_graph, guessed_forms = self._graph, forms()
        self._forms = tree.input_forms({name: x.shape for name, x in inputs.items()})
        if tree.metadata:
            self._graph = tree.metadata.graph_name
        # The precision is set by the graph's name, so under a wrong name it was ignored.
        lost_precision = self.deployment.precision and guessed_graph != self._graph
        if guessed_forms != forms() or lost_precision:
            tree = self._results(inputs, flags)
        return tree.observation(0)

    def _results(self, inputs: Arrays, flags: list[str]) -> OutputTree:
        output = self._launch(inputs, flags)
        # An old adb does not pass on the exit code.
        if not output.is_dir() or not result_folders(output):
            raise _core.TargetError("qnn-net-run wrote no Result_0")
        try:
            return OutputTree(output, self.lowering, self._context.notes)
        except _core.InputError as error:
            raise _core.TargetError(str(error)) from None

    def _launch(self, inputs: Arrays, flags: list[str]) -> Path:
        device, plan = self.device, self.deployment
        if not self._runs:
            files = plan.files()
            device.open(*{str(PurePosixPath(name).parent) for name in files} - {"."})
            for name, file in files.items():
                device.push(file, name)
            device.make_executable("qnn-net-run")
        name = f"run{self._runs}"
        self._runs += 1
        staged = self._local / name
        staged.mkdir()
        self._pulled.append(staged)
        forms = {key: self._form(key, x.shape) for key, x in inputs.items()}
        input_list.write(staged, [inputs], forms, {v: k for k, v in self.lowering.aligned.items()})
        for file_name, content in plan.configuration(device.folder, name, self._graph).items():
            write_text(staged / file_name, json.dumps(content, indent=1))
        device.push(staged, name)
        command = [
            *plan.arguments(device.folder),
            "--input_list",
            input_list.FILE,
            "--output_dir",
            "output",
            *flags,
        ]
        try:
            device.run(name, command, plan.library_paths(device.folder))
        except Lost:
            with suppress(_core.TargetError):
                device.pull(f"{name}/output", staged / "output")
            raise
        device.pull(f"{name}/output", staged / "output")
        device.remove(name)
        return staged / "output"


def start(context: Context) -> Live:
    given = dict(context.options)
    runner = NetRun(context)
    plan = runner.deployment
    facts: dict[str, object] = {
        "backend": plan.backend,
        "platform": plan.platform,
        "options": given,
    }
    if flag(given, "dry_run"):
        facts["commands"] = runner.device.commands
    return Live(
        "qnn-net-run",
        precision=plan.precision,
        accumulator=plan.accumulator,
        graph=runner.lowering.graph,
        describe=lambda: facts,
        observe=runner.observe,
        profile="htp" if plan.backend == "htp" else None,
    )
