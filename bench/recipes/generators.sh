#!/usr/bin/env bash
# The thesis's table 5.1, after multimodal.sh and in its directory: AttnGAN against the first and the last BiAttnGAN.
#   bench/recipes/generators.sh WORK_DIRECTORY
# The captions are Multi30k's dev set, whose images no generator trained on. The German is a model's, as in the thesis.
set -euo pipefail
cd "${1:?expected the work directory of multimodal.sh}"
last_round=$(find bt -maxdepth 1 -name 'round-*' | sort -V | tail -1)
read -r preset size steps < <(python -c "
import json
config = json.load(open('bt/initial/generator/config.json'))
*_, last = map(json.loads, open('bt/initial/generator/log.jsonl'))
print(config['preset'], config['gan']['first_size'] << config['gan']['stages'] - 1, last['step'])")

mmtk train-t2i captions.jsonl --preset "$preset" --max-steps "$steps" --out attngan
print_sources() { python -c "import json; [print(json.dumps({'src': json.loads(line)['src']})) for line in open('dev.jsonl')]"; }
generate_images() { mmtk pseudo-triplet "$1" --image-dir drawn -o "$2.jsonl"; }
print_sources | generate_images attngan drawn-attngan
print_sources | mmtk pseudo-triplet bt/initial/translator | generate_images bt/initial/generator drawn-initial
print_sources | mmtk pseudo-triplet "$last_round/translator" | generate_images "$last_round/generator" drawn-final
mmtk filter train.jsonl --sample 1014 -o photos.jsonl
mmtk score-images drawn-{attngan,initial,final}.jsonl --ref photos.jsonl --size "$size"
