"""Lines of text as inputs."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import layerdiff
from media_files import picture, taking, tokenizer
from networks import build, noise

TEXT = "the cat sat\n\n \t\na café\n"
IDS = [[[1, 4, 5, 6, 2]], [[1, 8, 7, 2]]]


def text(content=TEXT, encoding="utf-8"):
    Path("lines.txt").write_bytes(content.encode(encoding))
    return "lines.txt"


def encoder(length="s", file="model.onnx"):
    names = ("attention_mask", "input_ids", "token_type_ids", "position_ids")
    return taking(*(f"int64[n,{length}] {name}" for name in names), file=file)


def values(samples, name="input_ids"):
    return [sample[name].tolist() for sample in samples]


@pytest.mark.parametrize(
    ("ending", "encoding"),
    [("\n", "utf-8"), (" \r\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\r", "utf-8")],
)
def test_a_line_is_a_sample_however_it_is_saved(supply, ending, encoding):
    tokenizer()
    samples, notes, given = supply(encoder(), text(TEXT.replace("\n", ending), encoding))
    assert values(samples) == IDS
    assert values(samples, "position_ids")[1] == [[0, 1, 2, 3]]
    assert values(samples, "token_type_ids")[1] == [[0] * 4]
    assert given.expected() == 2
    assert given.shown(1) == {"name": "lines.txt:4", "text": "a café"}
    assert notes == "each line of text became 'input_ids' by tokenizer.json"


@pytest.mark.parametrize(
    ("declared", "own", "keys"), [(5, None, {}), ("s", 5, {}), ("s", 9, {"length": 5}), (5, 9, {})]
)
def test_a_length_pads_with_a_mask_and_says_what_it_cuts(supply, declared, own, keys):
    tokenizer(padded_to=own)
    samples, notes, _ = supply(encoder(declared), text("cat\na dog sat the cat\n"), **keys)
    assert values(samples) == [[[1, 5, 2, 3, 3]], [[1, 8, 9, 6, 2]]]
    assert values(samples, "attention_mask") == [[[1, 1, 1, 0, 0]], [[1] * 5]]
    assert "padded to 5 tokens with id 3 and masked\nline 2 of lines.txt was cut to 5" in notes


def test_a_line_is_cut_to_what_the_model_can_take(supply):
    tokenizer()
    Path("config.json").write_text('{"max_position_embeddings": 4}')
    Path("tokenizer_config.json").write_text(f'{{"model_max_length": {10**30}}}')
    assert values(supply(encoder(), text("a cat sat\ndog"))[0]) == [[[1, 8, 5, 2]], [[1, 9, 2]]]


def test_the_layout_of_a_hub_s_cache(supply):
    os.makedirs("snapshot/onnx")
    os.mkdir("blobs")
    tokenizer("blobs/1")
    os.symlink("../blobs/1", "snapshot/tokenizer.json")
    os.symlink(f"../../{encoder(file='blobs/2.onnx')}", "snapshot/onnx/model.onnx")
    Path("snapshot/config.json").write_text('{"id2label": {"0": "no", "1": "yes"}}')
    samples, _, given = supply("snapshot/onnx/model.onnx", text())
    assert values(samples) == IDS
    assert given.labels() == {0: "no", 1: "yes"}
    assert given.words([1, 7, 99]) == ["[CLS]", "café", "<99>"]


def test_a_tokenizer_elsewhere(supply):
    tokenizer("other.json")
    with pytest.raises(layerdiff.InputError, match=r"needs the model's tokenizer\.json"):
        supply(encoder(), text())
    assert values(supply(encoder(), text(), **{"from": "other.json"})[0]) == IDS
    given = supply(encoder(), None)[2]
    assert (given.words([1]), given.labels()) == (None, {})
    with pytest.raises(layerdiff.InputError, match=r"is no tokenizer\.json"):
        supply(encoder(), text(), **{"from": "lines.txt"})


def test_the_tokenizer_of_another_model_is_refused(supply):
    tokenizer()
    source = "g (int64[1,s] ids) => (float[1,s,2] y) { y = Gather(table, ids) }"
    onnx.save(build(source, table=noise(8, 2)), "model.onnx")
    with pytest.raises(layerdiff.InputError, match=r"line 4 .* token 8, .* knows only 8"):
        supply("model.onnx", text())


def test_a_decoder_s_prompt_is_not_padded(supply):
    tokenizer(padded_to=9)
    source = """g (int64[n,s] input_ids, int64[n,t] attention_mask, float[n,p,10] past)
        => (float[n,s,10] logits, float[n,t,10] present) {
        logits = Gather(table, input_ids)
        present = Concat<axis=1>(past, logits) }"""
    onnx.save(build(source, table=noise(10, 10)), "model.onnx")
    assert values(supply("model.onnx", text(), steps=2)[0]) == IDS
    assert layerdiff.check("model.onnx", "reference", text(), steps=2).verdict == "match"
    with pytest.raises(layerdiff.InputError, match="give --steps"):
        supply("model.onnx", text())


def test_a_second_decoder_starts_as_its_configuration_says(supply):
    tokenizer()
    Path("config.json").write_text('{"decoder_start_token_id": 3}')
    model = taking("int64[n,s] input_ids", "int64[n,d] decoder_input_ids")
    assert values(supply(model, text())[0], "decoder_input_ids") == [[[3]], [[3]]]
    np.save("d.npy", [[4, 5]])
    samples = supply(model, [text("cat"), "decoder_input_ids=d.npy"])[0]
    assert values(samples, "decoder_input_ids") == [[[4, 5]]]


def test_a_picture_and_a_line_make_one_sample(supply):
    tokenizer()
    model = taking("int64[n,s] input_ids", "uint8[1,3,6,8] pixel_values")
    samples, _, given = supply(model, [picture("a.png"), picture("b.png"), text()])
    assert values(samples) == IDS
    assert given.expected() == 2
    assert given.shown(1)["name"] == "lines.txt:4, b.png"
    assert given.shown(1).keys() == {"name", "text", "picture"}


@pytest.mark.parametrize("line", ["ids:=first", "first", "# The files\nmy file", "/device/first"])
def test_an_input_list_stays_one(supply, line):
    tokenizer()
    for name in ("first", "my file"):
        np.float32([7, 7]).tofile(name)
    assert values(supply(taking("int64[1,2] ids"), text(line))[0], "ids") == [[[7, 7]]]


@pytest.mark.parametrize("line", ["ids:=gone", "gone.raw", "my files/gone.bin", "data/0.ids"])
def test_so_does_one_whose_files_are_missing(supply, line):
    tokenizer()
    with pytest.raises(layerdiff.InputError, match=r"neither beside lines\.txt"):
        supply(taking("int64[1,2] ids"), text(line))


@pytest.mark.parametrize("content", ["x := 1", "Hello.", "# a\nsee model.onnx", "a.raw\nthe cat"])
def test_prose_that_resembles_a_list(supply, content):
    tokenizer()
    assert len(supply(taking("int64[1,s] ids"), text(content))[0]) == len(content.splitlines())
