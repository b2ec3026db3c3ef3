import io
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

from mmtk.report.data_uri import encode_data_uri

NOISE = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)


def decode_data_uri(data_uri):
    with urlopen(data_uri) as file:
        return Image.open(io.BytesIO(file.read()))


def test_encode_data_uri_is_lossless_within_limit():
    assert np.array_equal(decode_data_uri(encode_data_uri(NOISE[:64, :64], 48_000)), NOISE[:64, :64])


@pytest.mark.parametrize(("max_bytes", "size"), [(60_000, 256), (4000, 64)])
def test_encode_data_uri_reduces_quality_before_resolution(max_bytes, size):
    data_uri = encode_data_uri(NOISE, max_bytes)
    assert len(data_uri) <= max_bytes and decode_data_uri(data_uri).size == (size, size)
