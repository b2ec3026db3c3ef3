import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from mmtk import MmtkError

from .calls import CLI_CASES, IMAGE_NAMES, select_cases

IMAGE_CASES = select_cases(lambda case: "{image_root}" in case.line)


@pytest.fixture(scope="module")
def converted_images(rgb_images, tmp_path_factory):
    """`rgb_images` in other modes and orientations, which display identically."""
    directory = tmp_path_factory.mktemp("converted")
    paths, (gray, cmyk, transparent, sixteen_bit, rotated) = [directory / name for name in IMAGE_NAMES], rgb_images
    gray.convert("L").save(paths[0])
    cmyk.convert("CMYK").save(paths[1], "TIFF")
    transparent = transparent.convert("RGBA")
    transparent.paste((0, 0, 0, 0), (0, 0, 10, 10))
    transparent.save(paths[2])
    Image.fromarray(np.asarray(sixteen_bit.convert("L")).astype(np.uint16) * 257).save(paths[3])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated.transpose(Image.Transpose.ROTATE_90).save(paths[4], exif=exif)
    return directory


@pytest.mark.parametrize("name", IMAGE_CASES)
def test_image_mode_and_orientation_do_not_change_output(
    run_case, fixture_paths, converted_images, name, baseline_output
):
    assert (
        run_case(name, image_root=converted_images).replace(str(converted_images), str(fixture_paths["image_root"]))
        == baseline_output
    )


@pytest.mark.parametrize("name", IMAGE_CASES)
def test_missing_and_truncated_images_are_all_reported_before_any_work(run_case, fixture_paths, tmp_path, name):
    images = shutil.copytree(fixture_paths["image_root"], tmp_path / "images")
    (images / IMAGE_NAMES[3]).unlink()
    (images / IMAGE_NAMES[4]).write_bytes((images / IMAGE_NAMES[4]).read_bytes()[:80])
    if CLI_CASES[name].command == "report":  # lists them and continues
        message = run_case(name, image_root=images)
    else:
        with pytest.raises(MmtkError) as error_info:
            run_case(name, image_root=images)
        message = str(error_info.value)
        assert not (tmp_path / "out").exists()
    assert all(text in message for text in (*IMAGE_NAMES[3:], "no such file", "truncated"))
