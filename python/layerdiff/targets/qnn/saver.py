"""The files of Qualcomm's Saver backend, which its support asks for with a ticket.

Saver records no chip, without which the HTP's emulator computes in fp32, and its replay discards
the outputs. Both are added to the C, or else a replay would not show the fault.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

from ...common import system
from ...models.saver.format import DATA_FILE, SOURCE_FILE

FILES = {
    SOURCE_FILE: "QNN's API calls, from Qualcomm's Saver backend. A replay writes Result_0/",
    DATA_FILE: "The data of those calls",
}
_SECONDS = 300
_DEVICE_CONFIGS = re.compile(r"( *)(const QnnDevice_Config_t\* (\w+)\[\] = \{)NULL\};")
_EXECUTION = re.compile(
    r"( *)VALIDATE\(error, interface\.graphExecute\(\w+, \w+, \d+, (\w+, \d+),.*"
)
_MAIN = "int main("
_CHIP = """\
{0}// Added by layerdiff: the chip on which the fault shows.
{0}QnnHtpDevice_CustomConfig_t {2}_chip = {{QNN_HTP_DEVICE_CONFIG_OPTION_SOC, .socModel = {chip}}};
{0}QnnDevice_Config_t {2}_custom = {{QNN_DEVICE_CONFIG_OPTION_CUSTOM, .customConfig = &{2}_chip}};
{0}{1}&{2}_custom, NULL}};"""
_WRITE_OUTPUTS = """\
// Added by layerdiff: writes the outputs as qnn-net-run names them.
#include <ctype.h>
#include <sys/stat.h>

static Qnn_ErrorHandle_t write_outputs(const Qnn_Tensor_t* outputs, int count) {
   mkdir("Result_0", 0777);
   for (int i = 0; i < count; i++) {
      const Qnn_TensorV1_t* tensor = &outputs[i].v1;  // Version 2 starts with the same fields.
      const char* ending = tensor->dataType == QNN_DATATYPE_FLOAT_32 ? "" : "_native";
      char path[FILENAME_MAX];
      snprintf(path, sizeof path, "Result_0/%s%s.raw", tensor->name, ending);
      for (char* c = strchr(path, '/') + 1; c < strrchr(path, '.'); c++) {
         if (!isalnum((unsigned char)*c)) *c = '_';
      }
      FILE* file = fopen(path, "wb");
      if (!file) return QNN_COMMON_ERROR_SYSTEM;
      fwrite(tensor->clientBuf.data, 1, tensor->clientBuf.dataSize, file);
      if (fclose(file)) return QNN_COMMON_ERROR_SYSTEM;
   }
   return QNN_SUCCESS;
}

"""


def attach(reproducer: Path) -> str | None:
    system.run_command([sys.executable, "run.py", "--saver"], _SECONDS, reproducer)
    written = reproducer / "saver_output"
    if not all((written / name).exists() for name in FILES):
        return "Qualcomm's Saver library wrote nothing here"
    runtime = json.loads((reproducer / "repro.json").read_bytes())["runtime"]
    is_htp = not runtime["target"].lower().endswith(":gpu")
    chip = runtime["options"].get("soc_model") if is_htp else None
    text = _with_outputs_written((written / SOURCE_FILE).read_text("utf-8"))
    (reproducer / SOURCE_FILE).write_text(_with_chip(text, int(chip)) if chip else text, "utf-8")
    (written / DATA_FILE).replace(reproducer / DATA_FILE)
    return None


def _with_outputs_written(text: str) -> str:
    text = _EXECUTION.sub(r"\g<0>\n\1VALIDATE(error, write_outputs(\2));", text)
    return text.replace(_MAIN, _WRITE_OUTPUTS + _MAIN, 1)


def _with_chip(text: str, chip: int) -> str:
    text = _DEVICE_CONFIGS.sub(lambda match: _CHIP.format(*match.groups(), chip=chip), text)
    header = '#include "QnnInterface.h"\n'
    return text.replace(header, f'{header}#include <stdbool.h>\n#include "HTP/QnnHtpDevice.h"\n', 1)
