import json
from pathlib import Path

import pytest

from mmtk.corpus.formats.coco import read_coco
from mmtk.corpus.formats.flickr import read_flickr_batches
from mmtk.errors import MmtkError

EXPECTED = [{"src": '"Stop" says a sign.', "image": "/p/b#2.jpg"}, {"src": "A cat.", "image": "/p/a.jpg"}]
IMAGES = [{"file_name": "a.jpg", "id": 1}, {"id": 2, "file_name": "b#2.jpg"}]


def read_flickr(path, **options):
    return [record for batch in read_flickr_batches(path, **options) for record in batch]


@pytest.fixture
def parse_captions(tmp_path):
    def save_and_read(reader, text):
        (tmp_path / "captions").write_bytes(text.encode())
        return list(reader(tmp_path / "captions", image_root=Path("/p")))

    return save_and_read


def test_read_coco_accepts_any_key_order_and_long_line(parse_captions):
    annotations = [{"caption": '"Stop" says\na sign. \n', "image_id": "2"}, {"image_id": 1, "caption": "A cat."}]
    coco = {"annotations": annotations, "info": "x" * 2_000_000, "images": IMAGES}
    assert parse_captions(read_coco, "\ufeff" + json.dumps(coco)) == EXPECTED


@pytest.mark.parametrize("header", ["", "image\tcaption\r\n"])
def test_read_flickr_accepts_optional_header(parse_captions, header):
    assert parse_captions(read_flickr, header + 'b#2.jpg#0\t"Stop" says a sign.\r\n\r\na.jpg#4\tA cat. ') == EXPECTED


@pytest.mark.parametrize("suffix", ["#0", "#enc#0", "#zhb#12"])
@pytest.mark.parametrize("separator", ["\t", " ", "  "])
def test_read_flickr_strips_language_tag_and_accepts_space(parse_captions, suffix, separator):
    records = parse_captions(read_flickr, f"my p#1.jpg{suffix}{separator}Cat #2 sleeps .\n")
    assert records == [{"src": "Cat #2 sleeps .", "image": "/p/my p#1.jpg"}]


def test_read_coco_rejects_id_of_two_files(parse_captions):
    coco = {"images": [*IMAGES, IMAGES[0]], "annotations": [{"image_id": 1, "caption": "A cat."}]}
    assert parse_captions(read_coco, json.dumps(coco)) == EXPECTED[1:]
    coco["images"].append({"id": "1", "file_name": "c.jpg"})
    with pytest.raises(MmtkError, match=r"images\[3\]: id 1 names both a\.jpg and c\.jpg"):
        parse_captions(read_coco, json.dumps(coco))


def test_read_coco_limits_nesting_to_100_levels(parse_captions):
    caption = '\\"' + "[{" * 200

    def make_text(depth):
        text = json.dumps({"images": IMAGES, "annotations": [{"image_id": 1, "caption": caption}], "info": None})
        return text.replace("null", "[" * (depth - 1) + "]" * (depth - 1))

    assert parse_captions(read_coco, make_text(100))[0]["src"] == caption
    with pytest.raises(MmtkError, match="over 100 levels"):
        parse_captions(read_coco, make_text(101))


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_coco, '{"images": [\n}', "line 2, column 1: not JSON"),
        (read_coco, "[]", 'no list of "images"'),
        (read_coco, "[" * 5000, "nested too deeply"),
        (read_coco, json.dumps({"images": IMAGES, "annotations": [{"image_id": 1}]}), r'\[0\] needs .*"caption"'),
        (read_coco, json.dumps({"images": [], "annotations": [{"image_id": 9, "caption": "x"}]}), "image 9"),
        (read_coco, json.dumps({"images": [{"id": 1, "file_name": "a\0"}]}), r"images\[0\] contains a NUL"),
        (read_flickr, "a.jpg#0\tA cat.\na.jpg A cat.\n", "line 2: expected"),
        (read_flickr, "a.jpg#0\tA cat.\tchecked\n", "line 1: expected"),
    ],
    ids=["truncated", "array", "deep", "instances", "no image", "nul", "no number", "extra cell"],
)
def test_caption_readers_report_invalid_input(parse_captions, reader, text, message):
    with pytest.raises(MmtkError, match=f"captions.*{message}"):
        parse_captions(reader, text)


def test_caption_readers_read_real_files(corpus_directory):
    for records, count in [
        (list(read_coco(corpus_directory / "coco/captions.json", image_root=corpus_directory / "coco/images")), 5741),
        (
            list(
                read_flickr(
                    corpus_directory / "flickr8k/captions.token.txt", image_root=corpus_directory / "flickr8k/images"
                )
            ),
            31_051,
        ),
    ]:
        assert len(records) == count
        assert all(Path(image).exists() for image in {record["image"] for record in records})
