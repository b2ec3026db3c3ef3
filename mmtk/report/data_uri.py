"""Encodes images as data URIs within a size limit."""

import base64
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image


def encode_data_uri(pixels: np.ndarray, max_bytes: int) -> str:
    """Encodes uint8 [height, width, 3] as PNG if that fits in `max_bytes`, or else as the best JPEG that does."""
    for data_uri in _iterate_encodings(Image.fromarray(pixels)):
        if len(data_uri) <= max_bytes:
            break
    return data_uri


def _iterate_encodings(image: Image.Image) -> Iterator[str]:
    yield _encode_image(image, "png")
    while min(image.size) >= 16:
        yield _encode_image(image, "jpeg", quality=90, subsampling=0)
        yield _encode_image(image, "jpeg", quality=75)
        image = image.reduce(2)


def _encode_image(image: Image.Image, image_format: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
