"""How well each rule of `mmtk filter --transliterations` separates transliterations from translations.

python bench/transliteration_rules.py DATA

The sample is the 900 pairs of EDICT 2021-02-03's katakana entries that have the lowest hashes. It is model-labelled:
1 if the katakana spells the whole gloss and no more. The first 500 chose the default, and the rest were held out.
"""

import argparse
import re
import sys
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path

from rapidfuzz.distance import Indel

from mmtk.corpus.formats.edict import read_edict_batches
from mmtk.corpus.lines import read_lines
from mmtk.filtering.transliterations import compute_letter_distance, compute_phonetic_similarity
from mmtk.text.romaji import romanize

LABELS = (
    "1100001110101111111110011100110110110011100110110011110100001000010110000011001011110010100010100100"
    "0100110010010110100001101011111010101010001101011010101010001100001111010000011000110010000101111011"
    "1011101011111010111010001100111111011011111010111110000011001111101010010110111010000100110110101000"
    "1011111111000100001111001110010101101000001110011001101100110000000000001111110000101111100011101000"
    "0010010010101111100100011010000110001011100110010111011010101011111111111101000100100101101111101011"
    "1011011111110011110100111011110010011111011101111110100011000111000111101001010011111000100011000110"
    "1011011111000100100110111000001011000110010010001000110110110011110011110110101101000110110110010000"
    "1111011000110011011101000101000010110011001011001111010111001101101101101001001111010100001110101011"
    "0000010011001000000110111100010100010110111111000111100011111100110011100100001000101110011101001101"
)
LAST_HASH = 185384556885746061
HELD_OUT_FROM = 500


def compute_letter_similarity(katakana: str, latin: str) -> float:
    return Indel.normalized_similarity(romanize([katakana.replace("・", " ")])[0], latin.lower())


# Each rule's scoring function and thresholds.
RULES = {
    "`--max-distance {}`": (lambda *pair: -compute_letter_distance(*pair), [-10]),
    "that distance, at most {} of both lengths": (lambda *pair: compute_letter_similarity(*pair) - 1, [-0.6, -0.5]),
    "`--min-similarity {}`": (compute_phonetic_similarity, [0.65, 0.75, 0.85]),
}


def compute_stable_hash(record: dict[str, str]) -> int:
    """LABELS covers the pairs with the lowest hashes, in ascending order."""
    return int.from_bytes(blake2b(f"{record['src']}\0{record['tgt']}\0".encode(), digest_size=8).digest())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    directory = parser.parse_args().data / "katakana"
    entries = (record for batch in read_edict_batches(directory / "edict/edict_katakana.utf8") for record in batch)
    records_by_hash = {
        compute_stable_hash(record): record for record in entries if re.fullmatch("[ァ-ヺー・]+", record["tgt"])
    }
    lowest_hashes = sorted(records_by_hash)[: len(LABELS)]
    if lowest_hashes[-1] != LAST_HASH:
        sys.exit("the dictionary's pairs do not match LABELS; expected EDICT 2021-02-03")
    held_out = [(records_by_hash[key]["tgt"], records_by_hash[key]["src"]) for key in lowest_hashes[HELD_OUT_FROM:]]
    labels = [label == "1" for label in LABELS[HELD_OUT_FROM:]]
    names = [tuple(line.split("\t")[::-1]) for line in read_lines(directory / "names/train.tsv")]
    mismatched = [(katakana, latin) for (katakana, _), (_, latin) in pairwise(names)]

    print(f"{len(held_out)} held-out pairs, {sum(labels)} of them transliterations; {len(names):,} names\n")
    print("| rule | EDICT precision | EDICT recall | names kept | mismatched names kept |")
    print("| --- | --: | --: | --: | --: |")
    for title, (score_pair, thresholds) in RULES.items():
        scores = [[score_pair(*pair) for pair in pairs] for pairs in (held_out, names, mismatched)]
        for threshold in thresholds:
            accepted, true_names, false_names = (
                [score >= threshold for score in pair_scores] for pair_scores in scores
            )
            true_positives = sum(is_accepted and label for is_accepted, label in zip(accepted, labels, strict=True))
            fractions = (
                true_positives / sum(accepted),
                true_positives / sum(labels),
                sum(true_names) / len(names),
                sum(false_names) / len(names),
            )
            print("|", title.format(abs(threshold)), "|", " | ".join(f"{fraction:.1%}" for fraction in fractions), "|")


if __name__ == "__main__":
    main()
