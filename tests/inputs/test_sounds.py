"""Sound as inputs, by the user's keys."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import layerdiff
from media_files import taking, tone, wav

KEYS = {"rate": 16000, "normalize": "none"}
CLEAN = tone(16000)


def written(file, **keywords):
    soundfile.write(file, CLEAN, 16000, **keywords)
    return file


@pytest.mark.parametrize(
    ("save", "step"),
    [
        (lambda: wav("a.wav", CLEAN), 2**-15),
        (lambda: wav("a.WAV", CLEAN, width=1), 2**-7),
        (lambda: wav("a.wav", CLEAN, width=3), 2**-23),
        (lambda: wav("a.wav", np.stack([CLEAN + 0.25, CLEAN - 0.25], axis=1)), 2**-15),
        (lambda: wav("a.wav", tone(44100), rate=44100), 2**-14),
        (lambda: written("a.wav", subtype="FLOAT", format="WAVEX"), 2**-24),
        (lambda: written("a.flac"), 2**-15),
    ],
)
def test_other_forms_give_the_clean_wave(supply, save, step):
    (sample,), notes, given = supply(taking("float[n,t] x"), save(), **KEYS)
    assert sample["x"].shape == (1, 1600)
    inside = slice(200, -200)  # A resampler rings where the tone starts and stops.
    np.testing.assert_allclose(sample["x"][0, inside], CLEAN[inside], atol=step, rtol=0)
    assert "mono at 16000 Hz" in notes
    assert list(given.shown(0)) == ["name"]


def test_a_fixed_length_is_padded_with_a_mask_or_cut(supply):
    model = taking("float[1,1,2000] x", "int64[1,2000] attention_mask")
    files = [wav("short.wav", CLEAN), wav("long.wav", tone(16000, 1))]
    (short, long), notes, _ = supply(model, files, **KEYS)
    assert short["attention_mask"].tolist() == [[1] * 1600 + [0] * 400]
    assert not short["x"][..., 1600:].any()
    np.testing.assert_allclose(long["x"][0, 0], tone(16000, 1)[:2000], atol=2**-15)
    assert "only the first 0.125 s" in notes


def test_integers_are_the_codes_of_the_file(supply):
    (sample,), _, _ = supply(taking("int16[t] x"), wav("a.wav", CLEAN), rate=16000, length=50)
    np.testing.assert_array_equal(sample["x"], np.rint(CLEAN[:50] * 32768))


@pytest.mark.parametrize(
    ("declared", "keys", "message"),
    [
        ("float[n,t]", {"normalize": "none"}, "rate=HERTZ"),
        ("float[n,t]", {"rate": 16000}, "normalize=NAME"),
        ("float[n,t]", {**KEYS, "rate": "16k"}, "whole number"),
        ("float[n,t]", {**KEYS, "normalize": "imagenet"}, "for sound takes none"),
        ("float[n,80,t]", KEYS, "is no waveform"),
        ("float[n,9]", {**KEYS, "length": 8}, "does not fit"),
    ],
)
def test_nothing_is_guessed(supply, declared, keys, message):
    with pytest.raises(layerdiff.InputError, match=message):
        supply(taking(f"{declared} x"), wav("a.wav", CLEAN), **keys)


@pytest.mark.parametrize(("kept", "message"), [(20, "does not decode"), (44, "has no samples")])
def test_a_damaged_sound(supply, kept, message):
    file = Path(wav("a.wav", CLEAN))
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(layerdiff.InputError, match=message):
        supply(taking("float[n,t] x"), file, **KEYS)


@pytest.mark.parametrize("order", [1, -1])
def test_one_tensor_for_another_input_goes_with_every_sound(supply, order):
    np.save("rate.npy", 16000)
    files = [wav("a.wav", CLEAN), wav("b.wav", CLEAN), "sr=rate.npy"]
    samples, _, given = supply(taking("float[n,t] x", "int64 sr"), files[::order], **KEYS)
    assert [sample["sr"] for sample in samples] == [16000, 16000]
    assert (given.expected(), given.shown(1)["name"]) == (2, "b.wav" if order == 1 else "a.wav")


def test_a_sound_that_is_cut_off_is_said(supply):
    file = Path(wav("a.wav", CLEAN))
    assert "cut off" not in supply(taking("float[n,t] x"), file, **KEYS)[1]
    file.write_bytes(file.read_bytes()[:-200])
    (sample,), notes, _ = supply(taking("float[n,t] x"), file, **KEYS)
    assert sample["x"].shape == (1, 1500)
    assert "a.wav is shorter than its header says" in notes
