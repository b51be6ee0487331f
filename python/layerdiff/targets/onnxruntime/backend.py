"""ONNX Runtime, with any installed execution provider."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import onnx
import onnxruntime as ort

from ..._core import InputError
from ...common import system
from ...common.recent import COMPILED_MODELS, Recent
from ...contracts.backend import Arrays, Backend, Sink
from ...models.onnx.tapping import with_outputs
from . import placement
from .options import LEVELS
from .values import to_array, to_value

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# What the optimiser inserts between the parts of a graph. It computes nothing of the model's.
_GLUE = {"Transpose", "Reshape", "Cast", "QuantizeLinear", "DequantizeLinear"}
_LOG_ALL, _LOG_INFO, _LOG_ERRORS = 0, 1, 3
_MOST_THREADS = 2**31 - 1
_MOST_REFUSALS_SHOWN = 5
_SMALLEST_MODEL = (
    '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
)

# The log names only the transformer that holds these rules, but each can be disabled by itself.
_RULES = (
    "EliminateIdentity",
    "EliminateSlice",
    "UnsqueezeElimination",
    "EliminateDropout",
    "ExpandElimination",
    "CastElimination",
    "CastChainElimination",
    "PreShapeNodeElimination",
    "NoopElimination",
    "DivMulFusion",
    "FuseReluClip",
    "GemmSumFusion",
    "GemmTransposeFusion",
    "NotWhereFusion",
    "ConvAddFusion",
    "ConvMulFusion",
    "ConvBNFusion",
    "Pad_Fusion",
    "MatMul_BatchNormalization_Fusion",
    "LabelEncoderFusion",
    "ClipQuantRewrite",
    "ReluQuantRewrite",
)


def _passes_in(log: str) -> list[str]:
    logged = re.findall(r"GraphTransformer (\S+) modified", log)
    # The search prefers early names, and a rule says more than the transformer that holds it.
    return list(dict.fromkeys([*_RULES, *logged]))


def _start_smallest_model() -> None:
    """On the CPU, with every pass logged that runs by default."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _LOG_INFO, 1
    content = onnx.parser.parse_model(_SMALLEST_MODEL).SerializeToString()
    ort.InferenceSession(content, options, providers=[_CPU])


class OnnxRuntime(Backend, optimising=True):
    """Options: `optimization`, `threads`, `disable`, dotted session keys, and the provider's own."""

    reads_external_data = True

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        self._provider = self._provider_named(variant)
        self._options = dict(options)
        self._level = self._options.pop("optimization", "all")
        self._threads = self._options.pop("threads", "0")
        self._always_disabled = [
            name for name in self._options.pop("disable", "").split(",") if name
        ]
        self._config = {key: self._options.pop(key) for key in list(self._options) if "." in key}
        levels = [ours for ours, its in LEVELS.items() if hasattr(ort.GraphOptimizationLevel, its)]
        if self._level not in levels:
            raise InputError(
                f"onnxruntime's optimization is one of {', '.join(levels)}, not '{self._level}'"
            )
        if not self._threads.isdecimal() or int(self._threads) > _MOST_THREADS:
            raise InputError(f"onnxruntime's threads must be a whole number, not '{self._threads}'")
        if self._provider == _CPU and self._options:
            raise InputError(
                f"onnxruntime on the CPU has no option '{next(iter(self._options))}'; "
                "it takes optimization, threads, disable, and session keys such as session.disable_prepacking"
            )
        self.precision = "model" if self._provider == _CPU and not self._config else None
        self._sessions: Recent[Any] = Recent(COMPILED_MODELS)
        self.fallen_back: dict[str, str] = {}
        self._facts: dict[str, Any] = {
            "onnxruntime": str(ort.__version__),
            "provider": self._provider,
            "variants": " ".join(ort.get_available_providers()),
        }
        self._start_log = ""
        if notes := self._surprises():
            self._facts["note"] = "; ".join(notes)

    def _surprises(self) -> list[str]:
        """What ONNX Runtime does with these options, and does not say."""
        notes = []
        if self._provider == _CUDA and "use_tf32" not in self._options:
            notes.append(
                "from Ampere on, the CUDA provider multiplies fp32 in TF32, with 10 bits of mantissa; "
                "-O use_tf32=0 turns that off"
            )
        if self._provider == _CPU and self._always_disabled:
            known = _passes_in(system.standard_error_of(_start_smallest_model))
            if unknown := [name for name in self._always_disabled if name not in known]:
                notes.append(
                    f"'{unknown[0]}' is none of ONNX Runtime's default passes, and it ignores unknown names"
                )
        return notes

    def describe(self) -> dict[str, Any]:
        return self._facts

    def run(self, model: onnx.ModelProto, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        key = (tuple(taps), tuple(self.disabled))
        session = self._sessions.get(key, lambda: self._session(model, taps, verbose=False))
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        # A converted model may take its inputs in another type.
        arrays = {
            name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]))
            for name, x in inputs.items()
            if name in types
        }
        feeds = {name: to_value(x, types[name]) for name, x in arrays.items()}
        if taps:
            for name, value in zip(
                taps, session.run_with_ort_values(list(taps), feeds), strict=True
            ):
                if value.is_tensor() and value.element_type() != onnx.TensorProto.STRING:
                    sink(name, to_array(value))

    def passes(self, model: onnx.ModelProto) -> list[str]:
        def load() -> None:
            try:
                self._session(model, [], verbose=True)
            except Exception:
                # The log ends before the pass that failed. Every pass is logged for any model.
                self._session(onnx.parser.parse_model(_SMALLEST_MODEL), [], verbose=True)

        return _passes_in(system.standard_error_of(load))

    def _session(self, model: onnx.ModelProto, taps: Sequence[str], verbose: bool) -> Any:
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[self._level])
        options.intra_op_num_threads = int(self._threads)
        # With the arena, the session would keep the memory of every tap while we diagnose.
        options.enable_cpu_mem_arena = False
        if self.weights_folder:
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path",
                os.fsencode(self.weights_folder),  # Its name need not be Unicode.
            )
        options.log_severity_level = _LOG_INFO if verbose else _LOG_ERRORS
        config = {"session.intra_op.allow_spinning": "0"}
        if self._provider != _CPU:
            config["session.record_ep_graph_assignment_info"] = "1"
        for key, value in (config | self._config).items():
            options.add_session_config_entry(key, value)
        disabled = list(self._always_disabled)
        if not verbose:  # The log is to name every pass that the search may disable.
            disabled += self.disabled
        sessions = []

        def start() -> None:
            sessions.append(
                ort.InferenceSession(
                    with_outputs(model, taps),
                    options,
                    providers=self._providers(options),
                    disabled_optimizers=disabled,
                    enable_fallback=0,  # Or a provider's error is printed, and the CPU takes over.
                )
            )

        is_placed = self._provider != _CPU and not verbose
        if is_placed and placement.is_only_logged():
            options.log_severity_level = _LOG_ALL
            self._start_log = system.standard_error_of(start)
        else:
            start()
        (session,) = sessions
        session.disable_fallback()  # Old versions ignore `enable_fallback`.
        if is_placed:
            self._check_placement(session, model)
        return session

    def _providers(self, options: Any) -> Any:
        """The session's `providers`, or None after adding them to its options."""
        return [(self._provider, self._options)]

    def _refusals(self) -> dict[str, str]:
        """Why the provider did not take a node, by the node's name, as far as it says."""
        return {}

    def _check_placement(self, session: Any, model: onnx.ModelProto) -> None:
        if self._provider not in session.get_providers():
            raise RuntimeError(
                f"{self._provider} did not start, and ONNX Runtime fell back to the CPU"
            )
        placed = placement.of(session, self._start_log)
        names = {node.name for node in model.graph.node}
        inside_units = {n.name for n in model.graph.node if n.op_type.endswith("uantizeLinear")}
        refusals = self._refusals()
        for node in placed.get(_CPU, ()):
            # The optimiser names what it rewrites "NAME_token_3" or "NAME/SomeFusion".
            own = re.sub(r"(/\w+Fusion/?|_token_\d+|/duplicated)+$", "", node.name)
            name = node.name if node.name in names else own
            if node.op_type in _GLUE and (name not in names or name in inside_units):
                continue
            reason = f" ({refusals[node.name]})" if node.name in refusals else ""
            self.fallen_back[name] = f"{node.op_type} fell back to the CPU{reason}"
        if _CPU in placed and self._provider not in placed:
            shown = list(refusals.items())[:_MOST_REFUSALS_SHOWN]
            raise RuntimeError(
                f"{self._provider} took no node, so the whole model fell back to the CPU"
                + "".join(f"\n{name}: {why}" for name, why in shown)
            )

    @staticmethod
    def _provider_named(variant: str) -> str:
        available: list[str] = ort.get_available_providers()
        for provider in available:
            if (variant or "cpu").lower() in (
                provider.lower(),
                provider.lower().removesuffix("executionprovider"),
            ):
                return provider
        raise InputError(
            f"ONNX Runtime has no provider '{variant}' here; it has {', '.join(available)}"
        )
