import numpy as np
import pytest
from PIL import Image

from mmtk.corpus import images
from mmtk.corpus.images import check_images, read_image, write_image
from mmtk.errors import MmtkError

SIZE = (40, 24)


@pytest.mark.parametrize(
    ("name", "image", "color"),
    [
        ("grey.jpg", Image.new("L", SIZE, 90), (90, 90, 90)),
        ("ink.jpg", Image.new("CMYK", SIZE, (0, 255, 255, 0)), (255, 0, 0)),
        ("alpha.png", Image.new("RGBA", SIZE, (0, 0, 255, 128)), (127, 127, 255)),
        ("grey-alpha.png", Image.new("LA", SIZE, (0, 0)), (255, 255, 255)),
        ("palette.gif", Image.new("RGB", SIZE, (10, 200, 30)).quantize(), (10, 200, 30)),
        ("deep.png", Image.new("I;16", SIZE, 100 * 257), (100, 100, 100)),
        ("float.tiff", Image.new("F", SIZE, 0.4), (102, 102, 102)),
        ("bits.png", Image.new("1", SIZE, 1), (255, 255, 255)),
    ],
)
def test_read_image_converts_every_mode_to_rgb(tmp_path, name, image, color):
    image.save(tmp_path / name)
    actual = read_image(tmp_path / name, 16)
    assert (actual.shape, actual.dtype) == ((16, 16, 3), np.uint8)
    assert np.abs(actual.astype(int) - color).max() <= 2


@pytest.mark.parametrize("name", ["rotated.jpg", "rotated.png", "rotated.webp", "rotated.tiff"])
def test_read_image_applies_exif_orientation(tmp_path, name):
    image, exif = Image.new("RGB", (256, 128)), Image.Exif()
    image.paste("white", (0, 0, 128, 128))
    exif[0x0112] = 6  # a quarter turn clockwise brings the left to the top
    image.save(tmp_path / name, exif=exif)
    actual = read_image(tmp_path / name, 16)
    assert actual[:6].min() > 240 and actual[10:].max() < 15


def test_read_image_ignores_invalid_exif_tag(tmp_path):
    image, exif = Image.new("RGB", (256, 128)), Image.Exif()
    image.paste("white", (0, 0, 128, 128))
    exif[0x010F], exif[0x0112] = "Maker", 6
    text_as_resolution = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert text_as_resolution != exif.tobytes()
    image.save(tmp_path / "image.jpg", exif=text_as_resolution, dpi=(72, 72))
    assert read_image(tmp_path / "image.jpg", 16)[:6].min() > 240


def test_check_images_lists_all_unreadable_images(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(90, 90, 3), dtype=np.uint8))
    for name in ("good.jpg", "truncated.jpg", "truncated.png"):
        noise.save(tmp_path / name)
    for name in ("truncated.jpg", "truncated.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    (tmp_path / "text.jpg").write_text("404")
    (tmp_path / "directory").mkdir()
    invalid_names = ["truncated.jpg", "truncated.png", "text.jpg", "directory", "missing.jpg"]
    with pytest.raises(MmtkError, match="5 of 6") as error:
        check_images([tmp_path / name for name in ["good.jpg", *invalid_names, "missing.jpg"]])
    assert all(str(tmp_path / name) in str(error.value) for name in invalid_names) and "good.jpg" not in str(
        error.value
    )


def test_read_image_rejects_too_many_pixels_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 900)
    Image.new("RGB", SIZE).save(tmp_path / "large.bmp")
    (tmp_path / "large.bmp").write_bytes((tmp_path / "large.bmp").read_bytes()[:100])
    with pytest.raises(MmtkError, match=r"large\.bmp.*more than"):
        read_image(tmp_path / "large.bmp", 8)


def test_write_image_round_trips(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    write_image(tmp_path / "new" / "image.png", image)
    assert np.array_equal(read_image(tmp_path / "new" / "image.png", 12), image)
