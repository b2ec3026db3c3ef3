import random
from collections import Counter

import pytest

from mmtk.errors import MmtkError, UsageError
from mmtk.filtering.settings import Split


@pytest.fixture
def split_records(run_filter, read_jsonl, tmp_path):
    """Returns the splits of the given sizes, followed by the remainder."""

    def run(records, *sizes, **settings):
        splits = tuple(Split(tmp_path / f"split{index}", size) for index, size in enumerate(sizes))
        remainder = run_filter(records, splits=splits, **settings)
        return [*(read_jsonl(split.path) for split in splits), remainder]

    return run


def get_ids(parts):
    return [[record["id"] for record in part] for part in parts]


def make_records():
    """Records in a family overlap transitively through spelling variants, and are shuffled across the file."""
    records = []
    for family in range(150):
        chain = [
            {"src": f"word {family}", "tgt": f"ア・イ{family}"},
            {"src": f"other{family}", "tgt": f"ｱｲ{family}"},
            {"src": f"OTHER{family}", "tgt": f"ウ{family}", "image": f"/{family}.jpg"},
            {"src": f"caption{family}", "tgt": "", "image": f"/{family}.jpg"},
        ]
        records += [record | {"family": family} for record in chain[: family % 4 + 1]]
    random.Random(0).shuffle(records)
    return [record | {"id": index} for index, record in enumerate(records)]


@pytest.mark.parametrize("seed", range(3))
def test_splits_have_requested_sizes_preserve_order_and_are_disjoint(split_records, seed):
    records = make_records()
    parts = split_records(records, 60, 31, seed=seed)
    assert list(map(len, parts)) == [60, 31, len(records) - 91]
    assert all(part == sorted(part) for part in get_ids(parts))
    assert sorted((record for part in parts for record in part), key=lambda record: record["id"]) == records
    assert sum(len({record["family"] for record in part}) for part in parts) == 150


def test_split_depends_on_seed_but_not_direction_or_sample(split_records):
    test, remainder = get_ids(split_records(make_records(), 40))
    swapped = [record | {"src": record["tgt"], "tgt": record["src"]} for record in make_records()]
    assert get_ids(split_records(swapped, 40)) == [test, remainder]
    assert get_ids(split_records(make_records(), 40, seed=2))[0] != test
    (same, small), (_, large) = (get_ids(split_records(make_records(), 40, sample=size)) for size in (20, 100))
    assert (same, len(small), len(large)) == (test, 20, 100)
    assert set(small) < set(large) < set(remainder)


def test_sample_is_uniform_and_capped_at_record_count(split_records, capsys):
    records = [{"src": "same", "id": index} for index in range(3000)]
    thirds = Counter(index // 1000 for index in get_ids(split_records(records, sample=600))[0])
    assert all(160 < thirds[third] < 240 for third in range(3))
    assert split_records(records[:5], sample=9) == [records[:5]]
    assert "only 5" in capsys.readouterr().err


def test_split_keeps_parts_of_joined_records_disjoint(split_records):
    records = [{"src": text} for index in range(60) for text in (f"own{index}", f"shared{index // 2}")]
    test, remainder = (
        " ".join(record["src"] for record in part).split() for part in split_records(records, 20, join=2)
    )
    assert len(test) == 40 and set(test).isdisjoint(remainder)


def test_whole_docs_keeps_documents_and_drops_overlaps(split_records, run_filter, capsys):
    records = [{"src": text, "doc": doc} for doc in range(10) for text in (f"a{doc}", f"b{doc}", "Thank you.")]
    test, remainder = split_records(records, 7, whole_docs=True, sample=10)
    assert list(Counter(record["doc"] for record in test).values()) == [3, 3]
    assert list(Counter(record["doc"] for record in remainder).values()) == [2] * 5
    assert run_filter.report.dropped == {"also in a split": 8, "not sampled": 6}
    assert "only 6 records" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "message"), [(6, "only 5 are left"), (2, "all remaining ones exceed this size")])
def test_impossible_split_writes_nothing(split_records, tmp_path, size, message):
    with pytest.raises(MmtkError, match=message):
        split_records([{"src": "same"}] * 5, size)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("names", [["in"], ["out"], ["test", "test"]])
def test_split_rejects_path_of_another_input_or_output(run_filter, tmp_path, names):
    with pytest.raises(UsageError, match="overwrite"):
        run_filter(make_records(), splits=tuple(Split(tmp_path / name, 5) for name in names))
