"""Saver's two files: from Qualcomm's own library, or written in the form that it has."""

import importlib.util
import platform
from dataclasses import dataclass, replace

import numpy as np
import pytest

needs_saver = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime_qnn") or platform.machine() != "x86_64",
    reason="Qualcomm's Saver library is not installed",
)

# Values of the enumerations in QnnTypes.h.
INPUT, OUTPUT, INNER, STATIC, ABSENT = 0, 1, 3, 4, 5
TYPES = {"float32": 0x232, "float16": 0x216, "int32": 0x32, "uint32": 0x132, "bool": 0x508}
UFIXED_8, SFIXED_4, SFIXED_8, SFIXED_32 = 0x408, 0x304, 0x308, 0x332
NO_ENCODING = "(Qnn_QuantizationEncoding_t)2147483647, .scaleOffsetEncoding = {0.0, 0}"
HEAD = """#include "QnnInterface.h"
#define VALIDATE(res, value) \\
   do { if (res == 0) { res = value; } } \\
   while(0)

int main(int argc, char** argv) {
   Qnn_ErrorHandle_t error = 0;
   FILE* fp = fopen("params.bin", "rb");
   if (!fp) {
     printf("ERROR! Could not open params.bin\\n");
     return -1;
   }
"""


def scale_offset(scale, offset):
    return f"(Qnn_QuantizationEncoding_t)0, .scaleOffsetEncoding = {{{scale}, {offset}}}"


@dataclass
class Tensor:
    name: str
    use: int
    shape: tuple
    code: int
    encoding: str
    content: bytes | None
    id: str = "0"


class Script:
    """The calls of an application, as Saver records them."""

    def __init__(self, version=2):
        self.version, self.lines, self.data, self.count = version, [], b"", 0

    def declare(self, kind, value, brackets=""):
        self.count += 1
        self.lines.append(f"{kind} v{self.count}{brackets}{f' = {value}' if value else ''};")
        return f"v{self.count}"

    def array(self, kind, items):
        text = ", ".join(map(str, items))
        return self.declare(kind, f"{{{text}}}", "[]") if text else "NULL"

    def call(self, function, *arguments):
        self.lines.append(f"VALIDATE(error, interface.{function}({', '.join(arguments)}));")

    def graph(self, name):
        self.handle = self.declare("Qnn_GraphHandle_t", None)
        self.call("graphCreate", "context_0", f'"{name}"', "NULL", f"&{self.handle}")
        self.outputs = []
        return self

    def spell(self, tensor):
        buffer = "NULL, 0"
        if tensor.content is not None:
            size = len(tensor.content)
            data = self.declare("static uint8_t", None, f"[{size}]")
            self.lines.append(f"fread({data}, 1, {size}, fp);")
            self.data += tensor.content
            buffer = f"(void*){data}, {size}"
        fields = [
            *(tensor.id, f'"{tensor.name}"', f"(Qnn_TensorType_t){tensor.use}", 0),
            f"(Qnn_DataType_t){tensor.code}",
            self.declare("Qnn_QuantizeParams_t", f"{{(Qnn_Definition_t)1, {tensor.encoding}}}"),
            *(len(tensor.shape), self.array("uint32_t", tensor.shape), "(Qnn_TensorMemType_t)0"),
            self.declare("Qnn_ClientBuffer_t", f"{{{buffer}}}"),
        ]
        if self.version == 2:
            fields += ["NULL", "{(Qnn_SparseLayoutType_t)2147483647,{0,0}}", 0]
        v = self.version
        body = self.declare(f"Qnn_TensorV{v}_t", f"{{{', '.join(map(str, fields))}}}")
        return self.declare("Qnn_Tensor_t", f"{{(Qnn_TensorVersion_t){v}, .v{v} = {body}}}")

    def tensor(self, name, use, shape, code=0x232, encoding=NO_ENCODING, content=None):
        tensor = Tensor(name, use, tuple(shape), code, encoding, content)
        variable = self.spell(tensor)
        self.call("tensorCreateGraphTensor", self.handle, f"&{variable}")
        tensor.id = f"{variable}.v{self.version}.id"
        if use == OUTPUT:
            self.outputs.append(tensor)
        return tensor

    def static(self, name, array, code=None, encoding=NO_ENCODING):
        code = code or TYPES[array.dtype.name]
        return self.tensor(name, STATIC, array.shape, code, encoding, array.tobytes())

    def parameter(self, name, value):
        if isinstance(value, list | np.ndarray):
            array = np.array(value, np.uint32) if isinstance(value, list) else value
            tensor = self.spell(self.static(f"{name}_{self.count}", array))
            return f'{{(Qnn_ParamType_t)1, "{name}", .tensorParam = {tensor}}}'
        code, member = {bool: (0x508, "bool8"), int: (0x132, "uint32"), float: (0x232, "float")}[
            type(value)
        ]
        scalar = f"{{(Qnn_DataType_t){code}, .{member}Value = {value + 0:.9g}}}"
        scalar = self.declare("Qnn_Scalar_t", scalar)
        return f'{{(Qnn_ParamType_t)0, "{name}", .scalarParam = {scalar}}}'

    def node(self, name, op, inputs, outputs, package="qti.aisw", **parameters):
        given = [self.declare("Qnn_Param_t", self.parameter(*p)) for p in parameters.items()]
        fields = [f'"{name}"', f'"{package}"', f'"{op}"']
        fields += [len(given), self.array("Qnn_Param_t", given)]
        for tensors in (inputs, outputs):
            fields += [len(tensors), self.array("Qnn_Tensor_t", [*map(self.spell, tensors)])]
        body = self.declare("Qnn_OpConfigV1_t", f"{{{', '.join(map(str, fields))}}}")
        config = self.declare("Qnn_OpConfig_t", f"{{(Qnn_OpConfigVersion_t)1, .v1 = {body}}}")
        self.call("graphAddNode", self.handle, config)

    def finalise(self):
        self.call("graphFinalize", self.handle, "NULL", "NULL")

    def execute(self, *pairs):
        """Each pair is an input and its values. The outputs get a buffer that holds anything."""
        inputs = [replace(t, shape=x.shape, content=x.tobytes()) for t, x in pairs]
        sizes = [int(np.prod(t.shape)) * int(f"{t.code % 256:x}") // 8 for t in self.outputs]
        outputs = [replace(t, content=b"?" * n) for t, n in zip(self.outputs, sizes, strict=True)]
        arguments = []
        for tensors in (inputs, outputs):
            arguments += [
                self.array("Qnn_Tensor_t", [*map(self.spell, tensors)]),
                str(len(tensors)),
            ]
        self.call("graphExecute", self.handle, *arguments, "NULL", "NULL")

    def write(self, folder):
        body = "".join(f"   {line}\n" for line in self.lines)
        (folder / "params.bin").write_bytes(self.data)
        (folder / "saver_output.c").write_text(f"{HEAD}{body}   return error;\n}}\n", "utf-8")
        return folder / "saver_output.c"
