"""Predicates that drop individual records."""

from collections.abc import Callable, Iterable

from mmtk.corpus.records import SIDES, Record
from mmtk.filtering.hashing import compute_overlap_keys, hash_record
from mmtk.filtering.lengths import LENGTH_FUNCTIONS
from mmtk.filtering.settings import MIN_SIMILARITY, FilterSettings

DropPredicate = Callable[[Record], bool]


def make_rules(settings: FilterSettings, excluded: Iterable[Record]) -> dict[str, DropPredicate]:
    """Maps each drop reason to its predicate, in evaluation order."""
    rules: dict[str, DropPredicate] = {}
    if settings.transliterations:
        rules |= _make_transliteration_rules(settings)
    rules |= _make_length_rules(settings)
    if settings.exclude:
        keys = {key for record in excluded for key in compute_overlap_keys(record)}
        rules["excluded"] = lambda record: not keys.isdisjoint(compute_overlap_keys(record))
    if settings.dedupe:  # last, so that it hashes only records that pass the other rules
        rules["repeated"] = _make_duplicate_rule()
    return rules


def _make_transliteration_rules(settings: FilterSettings) -> dict[str, DropPredicate]:
    from mmtk.filtering.transliterations import (
        compute_letter_distance,
        compute_phonetic_similarity,
        order_katakana_and_latin,
    )

    min_similarity = MIN_SIMILARITY if settings.min_similarity is None else settings.min_similarity

    def is_dissimilar(record: Record) -> bool:
        pair = order_katakana_and_latin(record["src"], record["tgt"])
        assert pair, "the previous rule drops all other records"
        if settings.max_distance is not None:
            return compute_letter_distance(*pair) > settings.max_distance
        return compute_phonetic_similarity(*pair) < min_similarity

    return {
        "not katakana and Latin": lambda record: not order_katakana_and_latin(record["src"], record["tgt"]),
        "not alike": is_dissimilar,
    }


def _make_length_rules(settings: FilterSettings) -> dict[str, DropPredicate]:
    get_length = LENGTH_FUNCTIONS[settings.length_unit]
    rules: dict[str, DropPredicate] = {}

    def get_lengths(record: Record) -> list[int]:
        return [get_length(record[side]) for side in SIDES if side in record] or [0]

    if (min_length := settings.min_length) is not None:
        rules["too short"] = lambda record: min(get_lengths(record)) < min_length
    if (max_length := settings.max_length) is not None:
        # A word has at least one character, so most Japanese lines skip the tokenizer.
        rules["too long"] = lambda record: any(
            len(text := record.get(side, "")) > max_length and get_length(text) > max_length for side in SIDES
        )
    if (max_ratio := settings.max_ratio) is not None:
        rules["too unequal"] = lambda record: max(lengths := get_lengths(record)) > max_ratio * min(lengths)
    return rules


def _make_duplicate_rule() -> DropPredicate:
    hashes: set[int] = set()

    def is_duplicate(record: Record) -> bool:
        previous_count = len(hashes)
        hashes.add(hash_record(record))
        return len(hashes) == previous_count

    return is_duplicate
