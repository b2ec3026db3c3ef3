#!/usr/bin/env bash
# Trains a text translator on a public corpus, selecting on its dev set, and scores it on its test set.
#   MMTK_DATA=data bench/recipes/text.sh multi30k|tanaka|lectures MODEL [options of train-nmt]
# PAIRS=2000 trains on only the first 2,000 pairs.
set -euo pipefail
data=${MMTK_DATA:?expected the directory that contains multi30k/ and enja/}
corpus=${1:?expected a corpus name} model=${2:?expected a model directory}
shift 2
case $corpus in
  multi30k) directory=$data/multi30k/tok target=de dev=val test=test_2016_flickr tokenizer=none ;;
  tanaka) directory=$data/enja/tanaka target=ja dev=dev test=test tokenizer=none ;;
  lectures) directory=$data/enja/lectures target=ja dev=dev test=test tokenizer=ja-mecab ;;
  *) echo "$corpus: expected multi30k, tanaka or lectures" >&2 && exit 2 ;;
esac
inputs=(--src "$directory/train.en" --tgt "$directory/train.$target")
if [ -n "${PAIRS:-}" ]; then
  mmtk ingest "${inputs[@]}" | sed -n "1,${PAIRS}p" > "$model.jsonl"
  inputs=("$model.jsonl")
fi

time mmtk train-nmt "${inputs[@]}" --dev-src "$directory/$dev.en" --dev-tgt "$directory/$dev.$target" --out "$model" "$@"
mmtk translate "$model" "$directory/$test.en" -o "$model.$test.$target"
mmtk score "$model.$test.$target" --ref "$directory/$test.$target" --tokenizer "$tokenizer"
