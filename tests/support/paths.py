"""Where the tests' files are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
STAND_INS = ROOT / "tests/stand_ins"
CASES = sorted(path.parent for path in (DATA / "cases").glob("*/case.json"))
