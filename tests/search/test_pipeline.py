import queue
import threading

import pytest

from mmtk.search.pipeline import run_pipeline

TIMEOUT = 30


def test_pipeline_overlaps_both_outer_stages_with_the_middle_one():
    barrier = threading.Barrier(3, timeout=TIMEOUT)

    def build_stage(overlapping_item):
        def run_stage(item):
            if item == overlapping_item:
                barrier.wait()
            return item

        return run_stage

    second_is_queued = threading.Event()

    def generate_items():
        yield from (0, 1)
        second_is_queued.set()
        yield 2

    def process(item):
        assert second_is_queued.wait(TIMEOUT)
        return build_stage(1)(item)

    assert list(run_pipeline(generate_items(), build_stage(2), process, build_stage(0))) == [0, 1, 2]


def test_pipeline_yields_result_before_next_item_arrives():
    items = queue.Queue()
    results = run_pipeline(iter(lambda: items.get(timeout=TIMEOUT), None), abs, float, str)
    for item in (1, 2):
        items.put(-item)
        assert next(results) == f"{item}.0"
    items.put(None)
    assert list(results) == []


@pytest.mark.parametrize("failing_stage", range(3))
def test_pipeline_yields_earlier_results_before_raising(failing_stage):
    stages, results = [int, int, int], []
    stages[failing_stage] = lambda item: 6 // item
    with pytest.raises(ZeroDivisionError):
        results.extend(run_pipeline([1, 2, 0, 3], *stages))
    assert results == [6, 3]
