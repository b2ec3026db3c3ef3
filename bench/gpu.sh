#!/usr/bin/env bash
# Everything that needs a GPU: MMTK_DATA=data bench/gpu.sh WORK_DIRECTORY [PART...]
# Each part is independent and takes under 5 minutes on an H100. A failed part does not stop the others. The whole output
# of a part is in WORK_DIRECTORY/PART.log, and the tables of all are printed last.
set -uo pipefail
parts=(tests sanitizer kernels decoding_tiny decoding_base training quality gan)
root=$(realpath "$(dirname "$0")/..")
mkdir -p "${1:?expected a work directory; the parts are ${parts[*]}}"
work=$(realpath "$1") && shift
[ $# -gt 0 ] || set -- "${parts[@]}"
cd "$root" || exit
export PYTHONUNBUFFERED=1

find_text() { echo "${MMTK_DATA:?expected the directory that contains multi30k/}/multi30k/tok/$1"; }

# Runs a command, and repeats its last line as a table row.
summarize() {
  local status=0
  "${@:2}" 2>&1 | tee "$work/last.log" || status=$?
  echo "| $1 | $(tail -n 1 "$work/last.log") |"
  return $status
}

run_tests() { summarize pytest python -m pytest -q -n 8 --ignore tests/ops/test_other_builds.py -k 'cuda or gpu'; }

run_sanitizer() {
  for tool in memcheck racecheck synccheck; do
    summarize "$tool" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
      compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=mmtk \
      python -m pytest -q tests/ops --ignore tests/ops/test_other_builds.py -k 'cuda and not opcheck'
  done
}

run_kernels() {
  for op in decode_attention beam_step packed_attention layers upsample gan_layers; do python "bench/kernels/$op.py"; done
}

# Takes the preset, and the steps that make a model whose translations have a realistic length.
compare_decoding() {
  local model=$work/decoding-$1 source
  source=$(find_text test_2016_flickr.en)
  bench/recipes/text.sh multi30k "$model" --preset "$1" --max-steps "$2" --vocab-size 10000 --batch-tokens 8192 --rdrop 0
  python bench/translate.py "$model" "$source" "$(find_text test_2016_flickr.de)" --device cuda --tokenizer none
  python bench/whole_process.py "$model" "$source"
}
run_decoding_tiny() { compare_decoding tiny 3000; }
run_decoding_base() { compare_decoding base 1500; }

run_training() {
  for preset in tiny base; do python bench/train.py "$(find_text train.en)" "$(find_text train.de)" --preset "$preset"; done
}

run_quality() {
  for minutes in 0.7 1.95; do
    rm -rf "$work/quality"
    TIMEFORMAT="| --max-minutes $minutes | %1R s to a saved model |" \
      summarize test2016 bench/recipes/text.sh multi30k "$work/quality" --max-minutes "$minutes"
  done
}

run_gan() { python bench/gan.py step imagine --preset thesis --device cuda --compile; }

failed_parts=()
for part; do
  if [[ " ${parts[*]} " != *" $part "* ]]; then echo "$part: expected one of ${parts[*]}" >&2 && exit 2; fi
done
for part; do
  start=$SECONDS
  # A subshell, so that `set -e` ends only this part.
  (set -e; "run_$part") 2>&1 | tee "$work/$part.log"
  status=$?
  [ $status = 0 ] || failed_parts+=("$part")
  echo "| $part | exit status $status after $((SECONDS - start)) s |" >> "$work/$part.log"
done
for part; do echo && grep '^|' "$work/$part.log"; done
[ ${#failed_parts[@]} = 0 ] || { echo "failed: ${failed_parts[*]}" && exit 1; }
