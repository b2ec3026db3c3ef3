"""Image I/O. Decoding applies EXIF orientation, transparency and CMYK profiles, like an image viewer."""

import io
import struct
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mmtk.errors import MmtkError
from mmtk.files import atomic_file
from mmtk.progress import Progress

MAX_PIXELS = 120_000_000
# Pillow supports more formats, but decodes some of them with external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
_TOO_LARGE_MESSAGE = f"more than {MAX_PIXELS:,} pixels"
_CHECK_BATCH_SIZE = 256


class _DecodeError(Exception):
    """The message is a short reason, without the path."""


def read_image(path: str | Path, size: int) -> np.ndarray:
    """Returns uint8 [size, size, 3]: the image resized to a square, without cropping."""
    try:
        return np.array(_decode_image(path, size))
    except _DecodeError as reason:
        raise MmtkError(f"{path}: cannot read the image ({reason}); restore it or drop its record") from None


def read_images(paths: Sequence[str | Path], size: int) -> np.ndarray:
    """Returns uint8 [batch, size, size, 3], decoded in a thread pool."""
    images = np.empty((len(paths), size, size, 3), np.uint8)
    with ThreadPoolExecutor() as pool:
        for index, image in enumerate(pool.map(lambda path: read_image(path, size), paths)):
            images[index] = image
    return images


def check_images(paths: Iterable[str | Path]) -> None:
    """Decodes every image, and raises one error that lists all unreadable ones."""
    unique_paths = list(dict.fromkeys(paths))
    error_messages: list[str] = []
    with ThreadPoolExecutor() as pool, Progress("checking images", len(unique_paths), "images") as progress:
        for batch in batched(unique_paths, _CHECK_BATCH_SIZE):
            error_messages += filter(None, pool.map(_find_decode_error, batch))
            progress.advance(len(batch))
    if error_messages:
        raise MmtkError(
            f"{len(error_messages):,} of {len(unique_paths):,} images cannot be read; restore them, drop their records"
            f" or correct their paths (relative ones start at --image-root): {', '.join(error_messages)}"
        )


def write_image(path: Path, image: np.ndarray) -> None:
    """Writes uint8 [height, width, 3] as a PNG."""
    with atomic_file(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, "PNG", compress_level=1)


def _find_decode_error(path: str | Path) -> str | None:
    try:
        _decode_image(path, 8)
    except _DecodeError as reason:
        return f"{path} ({reason})"
    return None


def _decode_image(path: str | Path, size: int) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise _DecodeError(_TOO_LARGE_MESSAGE)
            image.draft(None, (size, size))  # a JPEG then decodes at as little as 1/8 scale
            return _apply_orientation(_convert_to_rgb(image), image).resize((size, size), Image.Resampling.BILINEAR)
    except FileNotFoundError:
        raise _DecodeError("no such file") from None
    except UnidentifiedImageError:
        raise _DecodeError(f"not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}") from None
    except Image.DecompressionBombError:
        raise _DecodeError(_TOO_LARGE_MESSAGE) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        raise _DecodeError(getattr(error, "strerror", None) or "truncated or corrupt") from None


def _apply_orientation(copy: Image.Image, original: Image.Image) -> Image.Image:
    """`exif_transpose` rewrites all EXIF data and fails on one invalid tag, so only the orientation is copied."""
    copy.info = {}
    with suppress(SyntaxError, struct.error):  # corrupt EXIF data is ignored
        copy.getexif()[ExifTags.Base.Orientation] = original.getexif().get(ExifTags.Base.Orientation, 1)
    ImageOps.exif_transpose(copy, in_place=True)
    return copy


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # Pillow would clip these grayscale modes at 255 instead of scaling them
        max_value = 1.0 if image.mode == "F" else 65535.0
        image = Image.fromarray((np.asarray(image) * np.float32(255 / max_value)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        return _apply_icc_profile(image, profile)
    return image.convert("RGB")


def _apply_icc_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Converts CMYK to sRGB through an ICC profile. An invalid profile is ignored."""
    from PIL import ImageCms

    try:
        result = ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    except ImageCms.PyCMSError:
        result = None
    return result or image.convert("RGB")
