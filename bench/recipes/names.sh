#!/usr/bin/env bash
# The transliterate preset on a benchmark of names, in both directions: alone, and rescored by other models.
#   MMTK_DATA=data bench/recipes/names.sh WORK_DIRECTORY [options of train-nmt]
# SPLIT=dev scores the dev set in place of the test set.
set -euo pipefail
names=$(realpath "${MMTK_DATA:?expected the directory that contains katakana/}")/katakana/names
mkdir -p "${1:?expected a work directory}" && cd "$1" && shift

train_models() {
  local model=$1 swap=$2 && shift 2
  mmtk ingest "$names/dev.tsv" --format tsv ${swap:+"$swap"} -o "$model.dev.jsonl"
  # Some training pairs hold two different parts of a person's name.
  mmtk ingest "$names/train.tsv" --format tsv ${swap:+"$swap"} |
    mmtk filter --transliterations --min-similarity 0.5 -o "$model.train.jsonl"
  local data=("$model.train.jsonl" --dev "$model.dev.jsonl" --preset transliterate)
  mmtk train-nmt "${data[@]}" --out "$model" "$@"
  mmtk train-nmt "${data[@]}" --out "$model-backwards" --backwards "$@"
}
train_models into-katakana "" "$@"
train_models into-english --swap "$@"

cut -f1 "$names/${SPLIT:-test}.tsv" > words.en
cut -f2 "$names/${SPLIT:-test}.tsv" > words.ja
# A word list that contains every reference among its 79,000 names: the best case for --word-list.
cut -f1 "$names"/*.tsv > list.en
translate_variants() {
  local words=("words.$3" --nbest 5)
  mmtk translate "$1" "${words[@]}" -o "plain.$4"
  mmtk translate "$1-backwards" "${words[@]}" -o "backwards.$4"
  mmtk translate "$1" "${words[@]}" --agree-with "$1-backwards" -o "agreed.$4"
  mmtk translate "$1" "${words[@]}" --agree-with "$1-backwards" --rerank "$2" -o "reranked.$4"
}
translate_variants into-katakana into-english en ja
translate_variants into-english into-katakana ja en
mmtk translate into-english words.ja --nbest 5 --word-list list.en -o listed.en
metrics=(--metric accuracy --metric top-5 --metric mrr --metric cer --confidence --paired)
mmtk score {plain,backwards,agreed,reranked}.ja --ref words.ja "${metrics[@]}"
mmtk score {plain,backwards,agreed,reranked,listed}.en --ref words.en "${metrics[@]}"
