#!/usr/bin/env bash
# Table 1 of the transliteration paper on EDICT, with its table 4, its three open questions and mmtk's preset.
#   MMTK_DATA=data bench/recipes/transliteration.sh WORK_DIRECTORY [options of train-nmt]
# ROWS="A D" runs only those rows.
set -euo pipefail
edict=$(realpath "${MMTK_DATA:?expected the directory that contains katakana/}")/katakana/edict/edict_katakana.utf8
mkdir -p "${1:?expected a work directory}" && cd "$1" && shift
[ $# -gt 0 ] || set -- --max-epochs 10

# With a weight of 0 the two directions train independently, and their distance is still logged.
independent="--joint-weight 0"
declare -A flags=(
  [A]="$independent" [B]="" [C]="$independent --reverse-source" [D]="$independent --romaji" [E]="--reverse-source" [F]="--romaji"
  [G]="$independent --reverse-source --romaji" [H]="--reverse-source --romaji"
  [weight-10]="--joint-weight 10" [substrings]="$independent --units subwords" [bidirectional]="$independent --bidirectional"
)

if [ ! -e train.jsonl ]; then
  mmtk ingest "$edict" --format edict |
    mmtk filter --transliterations --dedupe --split test.jsonl=2000 --split dev.jsonl=1000 --sample 20000 -o train.jsonl
fi
for split in train dev test; do mmtk ingest "$split.jsonl" --format records --swap -o "$split.swapped.jsonl"; done
score_accuracy() { mmtk score "$@" --metric accuracy --lowercase | awk '{print $2}'; }

printf '%-14s %8s %8s %9s   %s\n' model En-Ja Ja-En distance "by word, with any listed spelling"
for row in ${ROWS:-A B C D E F G H weight-10 substrings bidirectional preset}; do
  if [ "$row" = preset ]; then
    preset=(--preset transliterate --max-epochs 20)
    mmtk train-nmt train.jsonl --dev dev.jsonl "${preset[@]}" --out preset
    mmtk train-nmt train.swapped.jsonl --dev dev.swapped.jsonl "${preset[@]}" --out preset/reverse
  else
    # shellcheck disable=SC2086
    mmtk train-nmt train.jsonl --dev dev.jsonl --preset transliterate-lstm --joint ${flags[$row]} --out "$row" "$@"
  fi
  mmtk translate "$row" test.jsonl --records -o "$row.ja"
  mmtk translate "$row/reverse" test.swapped.jsonl --records -o "$row.en"
  into_kana=("$row.ja" --ref test.jsonl) into_english=("$row.en" --ref test.swapped.jsonl)
  printf '%-14s %8s %8s %9s   %s %s\n' "$row" "$(score_accuracy "${into_kana[@]}")" "$(score_accuracy "${into_english[@]}")" \
    "$(sed -n '$s/.*"dev_distance": \([0-9.]*\).*/\1/p' "$row/log.jsonl")" \
    "$(score_accuracy "${into_kana[@]}" --src test.jsonl)" \
    "$(score_accuracy "${into_english[@]}" --src test.swapped.jsonl)"
done
