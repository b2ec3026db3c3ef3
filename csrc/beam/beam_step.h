// One step of beam search. The contract is in mmtk/ops/beam_step.py. The devices differ only in how they select a row's
// top-k logits; the beam update is shared.
#pragma once

#include "common/kernel.h"

namespace mmtk::beam {

constexpr int kEos = 3;  // lower ids are never generated
constexpr int kMaxBeamSize = 64;

struct Status {
  int32_t length, max_length, finished_count, top_beam_finished, done;
};

struct Candidate {
  float score;
  int32_t token;
};

struct Params {
  Dtype dtype;
  const void* logits;             // [active_count * beams_per_sentence, vocab_size]
  const int64_t* active_indices;  // [active_count]: the sentences that `logits` covers
  const int64_t* forced_tokens;   // [active_count], or null
  Status* status;                 // [sentence_count]
  float* scores;                  // [sentence_count, beam_size]
  int32_t* sequences;             // [sentence_count, beam_size, max_steps]
  float* finished_scores;         // [sentence_count, num_return_sequences]
  int32_t* finished_sequences;    // [sentence_count, num_return_sequences, max_steps]
  Candidate*
      candidates;  // [active_count * beams_per_sentence, beam_size + 1], best first, padded with minus infinity
  int64_t *tokens, *parents;  // [active_count * beam_size]
  int64_t active_count, sentence_count;
  int beams_per_sentence, beam_size, num_return_sequences, max_steps, vocab_size, no_repeat_ngram_size;
  float length_penalty;

  MMTK_HOST_DEVICE int64_t get_sentence(int64_t index) const {
    return clamp<int64_t>(active_indices[index], 0, sentence_count - 1);
  }
  MMTK_HOST_DEVICE bool is_done(const Status& sentence_status) const {
    return sentence_status.done || sentence_status.length < 0 || sentence_status.length >= max_steps;
  }
};

// A row of logits, with the beam that it would extend.
class Row {
 public:
  MMTK_HOST_DEVICE Row(const Params& params, int64_t row) : no_repeat_ngram_size_(params.no_repeat_ngram_size) {
    const int64_t index = row / params.beams_per_sentence,
                  beam = params.get_sentence(index) * params.beam_size + row % params.beams_per_sentence;
    const Status status = params.status[params.get_sentence(index)];
    score = params.is_done(status) ? -INFINITY : params.scores[beam];
    sequence_ = params.sequences + beam * params.max_steps, length_ = status.length;
    const int64_t forced_token =
        params.forced_tokens && params.forced_tokens[index] < params.vocab_size ? params.forced_tokens[index] : -1;
    required_token = status.length + 1 >= status.max_length ? kEos : forced_token < 0 ? -1 : forced_token;
    // At most one candidate is EOS, which leaves beam_size unfinished ones.
    top_k = params.beam_size + 1, candidates = params.candidates + row * top_k;
  }

  MMTK_HOST_DEVICE bool is_inactive() const { return !(score > -INFINITY); }

  MMTK_HOST_DEVICE bool is_allowed(int token) const {
    if (token <= kEos) return token == kEos && length_ > 0;
    for (int last = no_repeat_ngram_size_ - 1; no_repeat_ngram_size_ > 0 && last < length_; ++last) {
      bool repeats = sequence_[last] == token;
      for (int offset = 1; repeats && offset < no_repeat_ngram_size_; ++offset)
        repeats = sequence_[last - offset] == sequence_[length_ - offset];
      if (repeats) return false;
    }
    return true;
  }

  // Turns a candidate's logit into its total score.
  MMTK_HOST_DEVICE Candidate score_candidate(Candidate candidate, float logsumexp) const {
    return {score + (candidate.score - logsumexp), candidate.token};
  }

  // Turns the first `candidate_count` candidates' logits into total scores, and pads the rest.
  MMTK_HOST_DEVICE void finalize_candidates(int candidate_count, float logsumexp) const {
    for (int i = 0; i < top_k; ++i) {
      candidates[i] = i < candidate_count ? score_candidate(candidates[i], logsumexp) : Candidate{-INFINITY, 0};
    }
  }

  float score;
  int required_token, top_k;  // `required_token` is -1 if the token is unconstrained
  Candidate* candidates;

 private:
  const int32_t* sequence_;
  int length_, no_repeat_ngram_size_;
};

// The token copies that remain after a sentence's candidates are ranked. Threads apply them in parallel.
struct BeamUpdate {
  int length;  // before this step; -1 if the sentence was already done
  int parent[kMaxBeamSize], token[kMaxBeamSize];
  int finished_parent[kMaxBeamSize];  // for each finished sequence, the beam that replaces it, or -1
};

MMTK_HOST_DEVICE int find_argmin(const float* scores, int count) {
  int worst = 0;
  for (int i = 1; i < count; ++i) worst = scores[i] < scores[worst] ? i : worst;
  return worst;
}

// Merges the rows' candidates, best first, until the beam is full. Returns the number of unfinished beams.
MMTK_HOST_DEVICE int merge_candidates(const Params& params, int64_t index, BeamUpdate& update) {
  const int64_t sentence = params.get_sentence(index);
  Status& status = params.status[sentence];
  float* finished_scores = params.finished_scores + sentence * params.num_return_sequences;
  const int top_k = params.beam_size + 1;
  const Candidate* candidates = params.candidates + index * params.beams_per_sentence * top_k;
  int cursors[kMaxBeamSize], unfinished_count = 0;
  for (int row = 0; row < params.beams_per_sentence; ++row) cursors[row] = 0;
  for (int rank = 0; unfinished_count < params.beam_size; ++rank) {
    Candidate best = {-INFINITY, 0};
    int parent_row = -1;
    for (int row = 0; row < params.beams_per_sentence; ++row) {
      if (cursors[row] < top_k && candidates[row * top_k + cursors[row]].score > best.score) {
        best = candidates[row * top_k + cursors[row]], parent_row = row;
      }
    }
    if (parent_row < 0) break;
    ++cursors[parent_row];
    if (best.token != kEos) {
      params.scores[sentence * params.beam_size + unfinished_count] = best.score;
      update.parent[unfinished_count] = parent_row, update.token[unfinished_count++] = best.token;
    } else if (rank < params.beam_size) {
      ++status.finished_count, status.top_beam_finished |= rank == 0;
      const float normalized = best.score / powf(status.length + 1, params.length_penalty);
      const int worst = find_argmin(finished_scores, params.num_return_sequences);
      if (normalized > finished_scores[worst])
        finished_scores[worst] = normalized, update.finished_parent[worst] = parent_row;
    }
  }
  return unfinished_count;
}

MMTK_HOST_DEVICE void select_beams(const Params& params, int64_t index, BeamUpdate& update) {
  const int64_t sentence = params.get_sentence(index);
  Status& status = params.status[sentence];
  float* scores = params.scores + sentence * params.beam_size;
  const bool was_done = params.is_done(status);
  update.length = was_done ? -1 : status.length;
  for (int i = 0; i < params.num_return_sequences; ++i) update.finished_parent[i] = -1;
  const int unfinished_count = was_done ? 0 : merge_candidates(params, index, update);
  for (int beam = 0; beam < params.beam_size; ++beam) {
    if (beam >= unfinished_count) scores[beam] = -INFINITY, update.parent[beam] = 0, update.token[beam] = 0;
    params.tokens[index * params.beam_size + beam] = update.token[beam];
    params.parents[index * params.beam_size + beam] = index * params.beams_per_sentence + update.parent[beam];
  }
  // Scores never increase, so an unfinished beam's upper bound is its current score normalized by max_length.
  const float* finished_scores = params.finished_scores + sentence * params.num_return_sequences;
  const float best_possible = scores[0] / powf(status.max_length, params.length_penalty);
  const bool has_enough = status.finished_count >= params.beam_size && status.top_beam_finished;
  status.length += !was_done;
  status.done =
      has_enough || best_possible <= finished_scores[find_argmin(finished_scores, params.num_return_sequences)];
}

// Steps are independent: a thread reorders steps first, first + stride, and so on.
MMTK_HOST_DEVICE void reorder_sequences(const Params& params, int64_t index, const BeamUpdate& update, int first,
                                        int stride) {
  int32_t* sequences = params.sequences + params.get_sentence(index) * params.beam_size * params.max_steps;
  int32_t* finished_sequences =
      params.finished_sequences + params.get_sentence(index) * params.num_return_sequences * params.max_steps;
  for (int step = first; step <= update.length; step += stride) {
    const bool is_new = step == update.length;
    int32_t previous_tokens[kMaxBeamSize];
    for (int beam = 0; beam < params.beam_size; ++beam)
      previous_tokens[beam] = sequences[beam * params.max_steps + step];
    for (int i = 0; i < params.num_return_sequences; ++i) {
      if (update.finished_parent[i] >= 0)
        finished_sequences[i * params.max_steps + step] = is_new ? kEos : previous_tokens[update.finished_parent[i]];
    }
    for (int beam = 0; beam < params.beam_size; ++beam) {
      sequences[beam * params.max_steps + step] = is_new ? update.token[beam] : previous_tokens[update.parent[beam]];
    }
  }
}

void launch(const Params& params, Stream stream);

}  // namespace mmtk::beam
