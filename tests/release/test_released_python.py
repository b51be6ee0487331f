"""The names, parameters and attributes of the Python package."""

import inspect
import operator

import pytest

import layerdiff

NAMES = """Backend Comparator InputError Result TargetError assert_match capture check compare load
    record replay repro save_inputs tune"""

# The parameters that may be given by position, and those that need their keyword.
SIGNATURES = {
    "check": (
        "model target='onnxruntime' inputs=None",
        """options=None target_model=None reference=None map=None precision=None accumulator=None
        budget=None threshold=() ignore=() comparators=() dim=None seed=0 steps=None out=None
        keep_all=False workers=None scheduler=None client=None progress=False""",
    ),
    "assert_match": ("model target='onnxruntime' inputs=None", "**keywords"),
    "capture": (
        "model target='onnxruntime' inputs=None",
        "output options=None accumulator=None dim=None seed=0 progress=False",
    ),
    "compare": ("a b", "map=None threshold=() ignore=() comparators=() out=None progress=False"),
    "load": ("run", ""),
    "record": ("output", ""),
    "replay": (
        "source target=None",
        "options=None precision=None budget=None session=None out=None progress=False",
    ),
    "repro": (
        "run",
        "output layer=None target=None options=None shrink=True random=False progress=False",
    ),
    "save_inputs": ("model inputs=None", "output channel_last=False net_json=None dim=None seed=0"),
    "tune": (
        "model target inputs=None",
        """output options=None target_model=None precision=None budget=None dim=None seed=0
        progress=False""",
    ),
    "Comparator": ("name function higher_is_better=False", ""),
    "Backend.run": ("self model inputs taps sink", ""),
    "Backend.describe": ("self", ""),
    "Result.rank": ("self metric='sqnr_db' error='total'", ""),
    "Result.redacted": ("self", ""),
    "Result.to_dict": ("self", ""),
    "Result.save_html": ("self path repro=None", ""),
    **{
        f"Result.save_{form}": ("self path", "")
        for form in ("csv", "json", "junit", "markdown", "svg")
    },
}


def test_the_public_names_are_there():
    assert set(NAMES.split()) <= set(layerdiff.__all__) <= set(dir(layerdiff))
    assert isinstance(layerdiff.__version__, str)


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters_keep_their_names_order_kinds_and_defaults(name):
    positional, keywords = (text.split() for text in SIGNATURES[name])
    signature = inspect.signature(operator.attrgetter(name)(layerdiff))
    now = {str(p.replace(annotation=p.empty)): p for p in signature.parameters.values()}

    by_position = [text for text, p in now.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert by_position[: len(positional)] == positional
    by_keyword = [text for text, p in now.items() if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    assert [text for text in by_keyword if text in keywords] == keywords
    added = [text for text in now if text not in positional + keywords]
    assert [text for text in added if "=" not in text and "*" not in text] == []


def test_the_errors_keep_their_bases():
    assert issubclass(layerdiff.InputError, ValueError)
    assert issubclass(layerdiff.TargetError, RuntimeError)


@pytest.mark.usefixtures("released_files")
def test_a_result_has_its_json_as_attributes_and_items():
    result = layerdiff.check("model.onnx", "sim:fp16", "samples")
    data = result.to_dict()
    assert isinstance(result, layerdiff.Result)
    assert result.verdict == data["verdict"] == "divergent"
    assert str(result).startswith("DIVERGENT  first at square")
    for name in ("findings", "layers", "outputs"):
        records = getattr(result, name)
        assert isinstance(records, list)
        assert [list(record) for record in records] == [list(entry) for entry in data[name]]
        assert all(hasattr(records[0], key) for key in data[name][0])
    assert result.first_divergent.cause.id == result.findings[0]["cause"]["id"] == "overflow"
    assert data["layers"][1]["total"]["sqnr_db"] == "-Infinity"
    assert result.layers[1].total.sqnr_db == float("-inf")
    assert result.rank()[-1].name == "project"
    assert isinstance(result.redacted(), layerdiff.Result)


@pytest.mark.usefixtures("released_files")
def test_assert_match_returns_a_match_and_raises_the_summary():
    assert layerdiff.assert_match("model.onnx", "sim:fp16", "samples/0.npz").first_divergent is None
    with pytest.raises(AssertionError, match="DIVERGENT  first at square"):
        layerdiff.assert_match("model.onnx", "sim:fp16", "samples/1.npz")


@pytest.mark.usefixtures("released_files")
def test_the_functions_that_write_return_the_path():
    trace = layerdiff.capture("model.onnx", "reference", output="new.h5")
    listing = layerdiff.save_inputs("model.onnx", output="raw")
    assert (trace.name, trace.is_file()) == ("new.h5", True)
    assert (listing.name, listing.is_file()) == ("input_list.txt", True)
