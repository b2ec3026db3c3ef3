import pytest

from mmtk.stage_names import get_next_stage, get_stage_sort_key, is_main_stage, is_multimodal_stage


@pytest.mark.parametrize(
    ("stage", "is_main", "is_multimodal", "next_stage"),
    [
        ("text-only", True, False, "initial"),
        ("initial", True, True, "round-1"),
        ("round-9", True, True, "round-10"),
        ("true-triplets", False, False, None),
        ("no-pictures/round-1", False, False, None),
    ],
)
def test_stage_name_determines_role_and_successor(stage, is_main, is_multimodal, next_stage):
    assert (is_main_stage(stage), is_multimodal_stage(stage)) == (is_main, is_multimodal)
    assert get_next_stage(stage) == next_stage


def test_stage_sort_key_follows_training_order():
    expected = ["text-only", "initial", "round-9", "round-10", "true-triplets", "no-pictures/initial"]
    assert sorted(expected[::-1], key=get_stage_sort_key) == expected
