"""Pictures as inputs, by the user's keys. test_processors.py has those that follow a configuration."""

import base64
import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import layerdiff
from layerdiff.cli import app
from media_files import picture, pixels, taking

FIRST = pixels().transpose(2, 0, 1)[None]
ORIENTATION = 0x0112


@pytest.mark.parametrize(
    ("declared", "keys", "expected"),
    [
        ("float[1,3,6,8]", {"normalize": "0..1"}, FIRST / 255),
        ("float[n,6,8,3]", {"normalize": "-1..1"}, pixels()[None] / 127.5 - 1),
        ("float[3,6,8]", {"normalize": "none", "channels": "bgr"}, FIRST[0, ::-1]),
        ("float[n,c,h,w]", {"normalize": "0.5/0.25", "size": "original"}, FIRST / 63.75 - 2),
        ("float[n,3,6,w]", {"normalize": "none"}, FIRST),
        ("float[2,3,h,w]", {"normalize": "none", "size": "8x6"}, np.tile(FIRST, (2, 1, 1, 1))),
        ("uint8[1,6,8,3]", {}, pixels()[None]),
        # ITU-R BT.601.
        ("uint8[1,1,6,8]", {}, np.rint(pixels() @ [0.299, 0.587, 0.114])[None, None]),
    ],
)
def test_layouts_and_normalisations(supply, declared, keys, expected):
    (sample,), _, _ = supply(taking(f"{declared} x"), picture(), **keys)
    assert sample["x"].shape == expected.shape
    np.testing.assert_allclose(sample["x"], expected, atol=1e-6)


def test_one_fixed_side_keeps_the_proportions(supply):
    (sample,), notes, _ = supply(taking("float[n,3,12,w] x"), picture(), normalize="imagenet")
    assert sample["x"].shape == (1, 3, 12, 16)
    assert "height of 12, RGB, channels first" in notes
    assert "mean 0.485 0.456 0.406, std 0.229 0.224 0.225" in notes


def rotated(image, file):
    exif = Image.Exif()
    exif[ORIENTATION] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(np.asarray(image))).save(file, exif=exif)


def with_alpha(image, file):
    image.putalpha(128)
    image.save(file)


def in_16_bits(image, file):
    Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257).save(file)


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("a.PNG", rotated),
        ("a.tif", rotated),
        ("a.png", with_alpha),
        ("a.png", in_16_bits),
        ("a.png", lambda image, file: image.convert("L").save(file)),
        ("a.png", lambda image, file: image.convert("LA").save(file)),
        ("a.png", lambda image, file: image.quantize().save(file, transparency=bytes(256))),
        ("a.tiff", lambda image, file: image.convert("CMYK").save(file)),
        ("a.jpg", lambda image, file: image.save(file, "BMP")),
    ],
)
def test_other_forms_give_the_clean_pixels(supply, file, save):
    grey = np.repeat(pixels()[..., :1], 3, axis=-1)
    save(Image.fromarray(grey), file)
    (sample,), _, _ = supply(taking("uint8[1,h,w,3] x"), file, size="original")
    np.testing.assert_array_equal(sample["x"][0], grey)


def test_a_folder_gives_its_pictures_in_order_and_shows_them(supply):
    os.makedirs("photos/.cache")
    for name in ("10.png", "9.jpg", ".cache/1.png", "._9.jpg"):
        picture(f"photos/{name}")
    Image.new("RGB", (50, 50), (200, 0, 0)).save("photos/10.png")
    Path("photos/README.txt").write_text("Credits")
    model = taking("float[1,3,400,640] x")
    samples, _, given = supply(model, "photos", normalize="imagenet", channels="bgr")
    assert len(samples) == given.expected() == 2
    assert [given.shown(i)["name"] for i in (0, 1)] == ["9.jpg", "10.png"]
    header, _, data = given.shown(1)["picture"].partition(",")
    shown = Image.open(io.BytesIO(base64.b64decode(data)))
    assert (header, shown.size) == ("data:image/jpeg;base64", (320, 200))
    np.testing.assert_allclose(shown.getpixel((9, 9)), (200, 0, 0), atol=3)


def test_a_folder_of_tensors_ignores_pictures_and_text(supply):
    os.mkdir("data")
    np.save("data/x.npy", FIRST)
    picture("data/cat.png")
    Path("data/README.txt").write_text("Made from cat.png")
    samples, notes, given = supply(taking("float[1,3,6,8] x"), "data")
    assert (len(samples), notes, given.shown(0)) == (1, "", None)


@pytest.mark.parametrize(
    ("declared", "keys", "message"),
    [
        ("float[1,3,6,8]", {}, "no preprocessor_config.json .* normalize=NAME, which is imagenet"),
        ("float[n,3,h,w]", {"normalize": "0..1"}, "size=WIDTHxHEIGHT"),
        ("float[1,3,6,8]", {"normalize": "caffe"}, "not 'caffe'"),
        ("float[1,3,6,8]", {"normalize": "127.5/128"}, "divide figures"),
        ("float[1,3,6,8]", {"normalize": "nan/1"}, "values from 0 to 1"),
        ("float[1,1,6,8]", {"normalize": "imagenet"}, "1 channel"),
        ("float[1,3,6,8]", {"normalize": "none", "size": "6x8"}, "does not fit"),
        ("float[1,3,6,8]", {"normalize": "none", "size": "0"}, "not '0'"),
        ("float[1,3,6,8]", {"normalize": "none", "channels": "yuv"}, "rgb or bgr"),
        ("float[1,3,6,8]", {"normalize": "none", "rate": 8000}, "rate has no effect"),
        ("float[1,3,6,8]", {"normalise": "none"}, "no key 'normalise'"),
        ("float[1,3,6,8]", {"from": "nowhere"}, "no file or folder"),
        ("float[1,3,6,8]", {"from": "."}, "has no preprocessor_config.json"),
        ("uint8[1,3,6,8]", {"normalize": "0..1"}, "whole pixels"),
        ("float[1,9]", {"normalize": "0..1"}, "no input has the type and shape for pictures"),
    ],
)
def test_nothing_is_guessed(supply, declared, keys, message):
    with pytest.raises(layerdiff.InputError, match=message):
        supply(taking(f"{declared} x"), picture(), **keys)


@pytest.mark.parametrize("inputs", [None, {"x": FIRST}, iter([{"x": FIRST}])])
def test_keys_are_refused_for_tensors(supply, inputs):
    with pytest.raises(layerdiff.InputError, match="normalize has no effect"):
        supply(taking("float[1,3,6,8] x"), inputs, normalize="0..1")


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda _: b"<html>"])
def test_a_damaged_picture_is_found_before_the_target_runs(supply, damage):
    class Unreached(layerdiff.Backend):
        def run(self, *_):
            pytest.fail("the target ran")

    last = Path(picture("2.jpg", 99, 99))
    last.write_bytes(damage(last.read_bytes()))
    with pytest.raises(layerdiff.InputError, match=r"2\.jpg does not decode"):
        layerdiff.check(taking("uint8[1,3,6,8] x"), Unreached(), [picture("1.jpg"), last])


def test_two_inputs_take_a_picture_each(supply):
    model = taking("uint8[1,6,8,3] left", "uint8[1,3,4,3] right")
    (sample,), _, given = supply(model, [f"left={picture()}", f"right={picture('b.png')}"])
    assert (sample["right"].shape, given.expected()) == ((1, 3, 4, 3), 1)
    assert given.shown(0)["name"] == "cat.png, b.png"
    with pytest.raises(layerdiff.InputError, match="give NAME=PATH"):
        supply(model, "cat.png")


def test_commands_that_write_samples_say_what_was_applied(supply):
    given = f"{taking('float[1,3,6,8] x')} --inputs {picture()} --preprocess normalize=none"
    for line in (f"inputs {given} -o raw", f"capture {given} --target reference -o trace.h5"):
        assert "note: pictures became 'x': stretched to 8x6" in CliRunner().invoke(app, line).stdout
    np.testing.assert_array_equal(np.fromfile("raw/sample0_input0.raw", np.float32), FIRST.ravel())
