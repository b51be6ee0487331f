"""A preprocessor_config.json against its published recipe, and our keys against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import layerdiff
from media_files import picture, pixels, taking, tone, wav

transformers = pytest.importorskip("transformers")

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# In the old form of microsoft/resnet-50: scale the shorter side to 14 / 0.875, then crop.
RESNET = {
    "feature_extractor_type": "ConvNextFeatureExtractor",
    "size": 14,
    "crop_pct": 0.875,
    "resample": 3,
    "image_mean": MEAN,
    "image_std": STD,
}
CROPPED = np.asarray(Image.fromarray(pixels(32, 48)).resize((24, 16), Image.BICUBIC))[1:15, 5:19]


def configure(config, name="preprocessor_config.json", encoding="utf-8"):
    Path(name).write_text(json.dumps(config), encoding)


@pytest.mark.parametrize(
    ("declared", "keys", "expected"),
    [
        ("float[n,h,w,3]", {}, (CROPPED / 255 - MEAN) / STD),
        ("float[n,h,w,3]", {"normalize": "0..1"}, CROPPED / 255),
        ("float[n,h,w,3]", {"size": "original"}, (pixels(32, 48) / 255 - MEAN) / STD),
        ("uint8[n,3,14,14]", {}, CROPPED.transpose(2, 0, 1)),
    ],
)
def test_a_configuration_is_followed_where_no_key_replaces_it(supply, declared, keys, expected):
    configure(RESNET, encoding="utf-8-sig")
    (sample,), notes, given = supply(taking(f"{declared} x"), picture("a.png", 32, 48), **keys)
    np.testing.assert_allclose(sample["x"], expected[None], atol=1e-6)
    assert "preprocessor_config.json (ConvNextImageProcessor)" in notes
    assert given.shown(0)["picture"].startswith("data:image/jpeg")


def test_a_detector_gets_its_mask(supply):
    size = {"shortest_edge": 12, "longest_edge": 99}
    configure({"image_processor_type": "DetrImageProcessor", "size": size}, "elsewhere.json")
    model = taking("float[n,3,h,w] pixel_values", "int64[n,h,w] pixel_mask")
    (sample,), _, _ = supply(model, picture(), **{"from": "elsewhere.json"})
    np.testing.assert_array_equal(sample["pixel_mask"], np.ones((1, 12, 16)))


def test_keys_for_pictures_agree_with_transformers(supply):
    (sample,), _, _ = supply(taking("float[1,3,9,5] x"), picture(), normalize="imagenet")
    theirs = transformers.ViTImageProcessorPil(
        size={"height": 9, "width": 5}, image_mean=MEAN, image_std=STD
    )
    np.testing.assert_allclose(sample["x"], theirs(Image.open("cat.png")).pixel_values, atol=1e-6)


def test_keys_for_sound_agree_with_wav2vec2_s_configuration(supply):
    model, file = taking("float[n,t] input_values"), wav("a.wav", tone(8000) + 0.25, 8000)
    (ours,), _, _ = supply(model, file, rate=16000, normalize="standard")
    configure({"do_normalize": True, "sampling_rate": 16000})
    with pytest.raises(layerdiff.InputError, match="names a processor"):
        supply(model, file)
    configure({"model_type": "wav2vec2"}, "config.json")
    (theirs,), _, _ = supply(model, file)
    np.testing.assert_allclose(ours["input_values"], theirs["input_values"], atol=1e-5)


def test_whisper_s_spectrum_peaks_at_the_tone(supply):
    configure({"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1})
    model = taking("float[n,80,100] input_features")
    (sample,), notes, _ = supply(model, wav("a.wav", tone(44100, 2), 44100))
    # On Slaney's scale 440 Hz is 6.6 mel and 8 kHz is 45.2, which 81 steps divide.
    assert sample["input_features"][0, :, 50].argmax() + 1 == round(6.6 / 45.2 * 81)
    assert "only the first 1 s" in notes


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (RESNET, r"is 14x14 once .* size=8x6"),
        ([], "not a JSON object"),
        ({**RESNET, "image_std": [1, 1]}, "transformers cannot follow"),
        ({**RESNET, "image_mean": ["0.5", 0.5, 0.5]}, "image_mean in .* finite numbers"),
        ({**RESNET, "image_mean": [float("nan"), 0.5, 0.5]}, "image_mean in .* finite numbers"),
        ({**RESNET, "image_std": [None, 0.5, 0.5]}, "image_std in .* finite numbers"),
        ({"auto_map": {"AutoImageProcessor": "stranger.Code"}}, "custom code"),
    ],
)
def test_a_configuration_that_cannot_be_followed(supply, config, message):
    configure(config)
    with pytest.raises(layerdiff.InputError, match=message):
        supply(taking("float[1,3,6,8] x"), picture())
