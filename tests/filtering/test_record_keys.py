import pytest

from mmtk.errors import MmtkError
from mmtk.filtering.settings import Split


@pytest.mark.parametrize(
    ("record", "missing"),
    [
        ({"source": "a", "target": "b"}, '"src", "tgt"'),
        ({"translation": {"en": "a", "de": "b"}}, '"src", "tgt"'),
        ({"image": "a.jpg", "caption": "a"}, '"src", "tgt"'),
        ({"src": "a", "Target": "b"}, '"tgt"'),
    ],
)
@pytest.mark.parametrize("step", ["dedupe", "min_length", "max_length", "join", "splits"])
def test_filter_rejects_text_under_other_keys(run_filter, tmp_path, record, missing, step):
    value = (Split(tmp_path / "split", 1),) if step == "splits" else 2
    with pytest.raises(MmtkError, match=f"line 2: the record lacks {missing}, and has"):
        run_filter([{"src": "x", "tgt": "y"}, record], **{step: value})
    assert not (tmp_path / "out").exists()


def test_dedupe_accepts_one_side_or_image_alone(run_filter):
    records = [{"src": "a", "id": 1}, {"tgt": "a"}, {"image": "/a.jpg", "doc": "d"}, {"image": "/b.jpg"}]
    assert run_filter(records * 2, dedupe=True) == records


def test_sample_accepts_any_keys(run_filter):
    assert len(run_filter([{"source": str(index)} for index in range(5)], sample=2)) == 2
