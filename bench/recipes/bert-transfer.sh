#!/usr/bin/env bash
# Tables 3 to 6 of the BERT and transfer paper, on lecture subtitles, with Kyoto and Tanaka as the other domains.
#   MMTK_DATA=data bench/recipes/bert-transfer.sh WORK_DIRECTORY [ROW...]
# Each row trains for twice HALF minutes. The defaults are for a CPU core; the paper's own sizes, for a GPU, are
#   BERT=google-bert/bert-base-uncased SIZE=base LSTM_WIDTH=768 PRETRAINING=30 HALF=30
set -euo pipefail
enja=$(realpath "${MMTK_DATA:?expected the directory that contains enja/}")/enja
mkdir -p "${1:?expected a work directory}" && cd "$1" && shift
bert=${BERT:-distilbert/distilbert-base-uncased} size=${SIZE:-tiny} half=${HALF:-10}
rows=(transformer rnn bert-input bert-fused further-pretraining transfer-kyoto transfer-tanaka-joined)

ingest_pairs() { mmtk ingest --src "$enja/$1.en" --tgt "$enja/$1.ja" "${@:2}"; }
filter_pairs() { mmtk filter --exclude dev.jsonl --exclude test.jsonl --dedupe "$@"; }
train_model() { mmtk train-nmt "$2" --dev dev.jsonl --out "$1" "${@:3}"; }
# Every model has the lectures' vocabulary, and is selected on the lectures' dev set.
train_from_scratch() { train_model "$1" "$2" --subwords lectures.spm "${@:3}"; }
train_first_half() { train_from_scratch "plain-$1" "$1.jsonl" --preset "$size" --max-minutes "$half"; }
train_second_half() { train_model "$1" lectures.jsonl --init "plain-$2" --max-minutes "$half" "${@:3}"; }
train_lstm() {
  local hyperparameters=(--dropout 0.2 --learning-rate 0.003 --warmup 200 --batch-tokens 2048)
  train_from_scratch plain-lstm lectures.jsonl --preset bert-input --bert none --width "${LSTM_WIDTH:-256}" \
    --max-minutes "$half" "${hyperparameters[@]}"
  train_second_half "$1" lstm --bert "$2" "${hyperparameters[@]}"
}
# One training step fills the BERT feature cache, so that this pass does not count against the first row's time budget.
cache_bert_features() { mmtk train-nmt lectures.jsonl --subwords lectures.spm --bert "$1" --max-steps 1 --out "read-${1##*/}"; }
train_fused() { cache_bert_features "$3"; train_second_half "$1" "$2" --bert "$3"; }

if [ ! -e lectures.spm ]; then
  ingest_pairs lectures/dev -o dev.jsonl
  ingest_pairs lectures/test -o test.jsonl
  ingest_pairs lectures/train | filter_pairs -o lectures.jsonl
  ingest_pairs kyoto/train --docs "$enja/kyoto/train.docid" | filter_pairs --max-length 60 -o kyoto.jsonl
  mmtk ingest --src <(sed "s/n 't/n't/g" "$enja/tanaka/train.en" | mmtk tokenize --lang en --reverse) \
    --tgt <(mmtk tokenize "$enja/tanaka/train.ja" --lang ja --reverse) | filter_pairs -o tanaka.jsonl
  mmtk filter tanaka.jsonl --join 2 -o tanaka-joined.jsonl
  paste -d '\n' "$enja/lectures/train.en" "$enja/lectures/train.ja" | awk '!seen[$0]++' |
    mmtk tokenize --learn lectures.spm --vocab-size 8000
fi

for row in "${@:-${rows[@]}}"; do
  case $row in
    transformer) train_from_scratch "$row" lectures.jsonl --preset "$size" --max-minutes $((2 * half)) ;;
    rnn) train_lstm "$row" none ;;
    bert-input) cache_bert_features "$bert"; train_lstm "$row" "$bert" ;;
    bert-fused) train_first_half lectures; train_fused "$row" lectures "$bert" ;;
    further-pretraining)
      mmtk pretrain-bert --src "$enja/lectures/train.en" --bert "$bert" --out lectures-bert --max-minutes "${PRETRAINING:-3}"
      train_first_half lectures; train_fused "$row" lectures lectures-bert ;;
    transfer-*) train_first_half "${row#transfer-}"; train_fused "$row" "${row#transfer-}" "$bert" ;;
    *) echo "$row: expected one of ${rows[*]}, transfer-tanaka" >&2 && exit 2 ;;
  esac
  mmtk translate "$row" "$enja/lectures/dev.en" -o "$row.dev"
  mmtk translate "$row" "$enja/lectures/test.en" -o "$row.test"
done

[ $# -eq 0 ] || exit 0
for corpus in lectures kyoto tanaka tanaka-joined; do echo "$corpus" && mmtk filter "$corpus.jsonl" --stats; done
mmtk score "${rows[@]/%/.dev}" --ref "$enja/lectures/dev.ja"
mmtk score "${rows[@]/%/.test}" --ref "$enja/lectures/test.ja" --metric bleu --metric ribes --paired --confidence
