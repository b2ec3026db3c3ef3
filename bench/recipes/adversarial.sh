#!/usr/bin/env bash
# Table 1 of the adversarial paper, on the Tanaka corpus: its LSTM alone, and with the discriminator.
#   MMTK_DATA=data bench/recipes/adversarial.sh WORK_DIRECTORY [options of train-nmt]
# The default size is for a CPU core. For the paper's own: adversarial.sh work --max-epochs 15
# ROWS=anmt runs only that row.
set -euo pipefail
tanaka=$(realpath "${MMTK_DATA:?expected the directory that contains enja/}")/enja/tanaka
mkdir -p "${1:?expected a work directory}" && cd "$1" && shift
[ $# -gt 0 ] || set -- --layers 2 --max-epochs 6
declare -A flags=([anmt]=--no-adversarial [adversarial]=--adversarial)

for row in ${ROWS:-anmt adversarial}; do
  mmtk train-nmt --src "$tanaka/train.en" --tgt "$tanaka/train.ja" --dev-src "$tanaka/dev.en" --dev-tgt "$tanaka/dev.ja" \
    --preset adversarial "${flags[$row]}" --out "$row" "$@"
  mmtk translate "$row" "$tanaka/test.en" -o "$row.ja"
done
[ -n "${ROWS:-}" ] ||
  mmtk score anmt.ja adversarial.ja --ref "$tanaka/test.ja" --tokenizer none --metric bleu --metric ribes --paired --confidence
