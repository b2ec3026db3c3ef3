#!/usr/bin/env bash
# Multimodal translation without triplets: Multi30k's pairs and Flickr8k's captions, tested on true triplets.
#   MMTK_DATA=data bench/recipes/multimodal.sh WORK_DIRECTORY [options of bt-iterate]
# The default size is for a CPU. For the thesis's own, on a GPU: multimodal.sh work --preset thesis
set -euo pipefail
data=$(realpath "${MMTK_DATA:?expected the directory that contains multi30k/ and flickr8k/}")
mkdir -p "${1:?expected a work directory}" && cd "$1" && shift

# All text goes into the lowercased, tokenized form that published Multi30k scores use.
tokenize_text() { mmtk tokenize --lang "$1" --lowercase --normalize-punctuation --escape; }
multi30k=$data/multi30k/tok flickr=$data/flickr8k

mmtk ingest --src "$multi30k/train.en" --tgt "$multi30k/train.de" -o pairs.jsonl
mmtk ingest --src "$multi30k/val.en" --tgt "$multi30k/val.de" -o dev.jsonl
# Flickr writes "horse 's", whose apostrophe Moses's rules would take for a quote mark.
paste <(cut -f1 "$flickr/captions.token.txt") <(cut -f2 "$flickr/captions.token.txt" | sed "s/ 's\b/'s/g" | tokenize_text en) |
  mmtk ingest --format flickr --image-root "$flickr/images" -o captions.jsonl
for split in train val test; do
  tokenize_text en < "$flickr/$split.en" > "$split.en"
  tokenize_text de < "$flickr/$split.de" > "$split.de"
  mmtk ingest --src "$split.en" --tgt "$split.de" --images "$flickr/$split.images" --image-root "$flickr/images" -o "$split.jsonl"
done

run_bt_iterate() { mmtk bt-iterate --pairs pairs.jsonl --captions captions.jsonl --dev dev.jsonl --test test.jsonl --out bt "$@"; }
if [ $# -eq 0 ]; then
  # The first stages train from scratch, and get more time than the rounds.
  [ -d bt/round-1 ] || run_bt_iterate --preset tiny --rounds 0 --max-minutes 6
  set -- --preset tiny --rounds 2 --max-minutes 2.5
fi
run_bt_iterate --triplets train.jsonl --text-control "$@"

# Ablations of the best multimodal stage: with all words masked, with generated images, and by perplexity.
read -r model generator < <(python -c "
import pathlib, mmtk.backtranslation.results as results
print(*results.read_final_models(pathlib.Path('bt')))")
score_bleu() { mmtk score "$@" --ref test.de --tokenizer none --confidence --paired; }
for image_mode in true shuffled; do
  mmtk translate "$model" test.jsonl --records --pictures $image_mode --mask 1 -o "all-masked-$image_mode.de"
  for fraction in 0 0.5; do
    mmtk translate "$model" test.jsonl --rescore --pictures $image_mode --mask $fraction -o "mask-$fraction-$image_mode.scores"
  done
done
score_bleu all-masked-{true,shuffled}.de
mmtk score mask-{0,0.5}-true.scores --contrast mask-0-shuffled.scores --contrast mask-0.5-shuffled.scores --confidence
mmtk translate "$model" test.en -o no-photos.de
mmtk translate "$model" test.en --imagine "$generator" -o imagined.de
score_bleu no-photos.de imagined.de

# The same model, fine-tuned to rely on the image: only the captions with their real images, most of them masked.
mmtk train-nmt bt/initial/triplets.jsonl --init "$model" --source-masking 0.9 --picture-dropout 0.05 \
  --batch-tokens 2048 --dropout 0.1 --max-steps 1000 --out looker
for image_mode in true shuffled; do
  for fraction in 0 0.5; do
    mmtk translate looker test.jsonl --records --pictures $image_mode --mask $fraction -o "looker-$fraction-$image_mode.de"
  done
done
for fraction in 0 0.5; do score_bleu "looker-$fraction"-{true,shuffled}.de; done
