"""A lossless sentencepiece tokenizer: decoding returns exactly the encoded text."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

import sentencepiece

from mmtk.cores import get_cpu_count
from mmtk.errors import MmtkError
from mmtk.files import atomic_file
from mmtk.omissions import count_omitted
from mmtk.text.frequent_words import find_frequent_words

# The search never generates an id below EOS.
PAD, UNK, BOS, EOS = range(4)
# Sentencepiece represents a space as U+2581, so a literal U+2581 is escaped as a noncharacter.
SPACE_MARK, PLACEHOLDER = "\u2581", "\ufdd0"
# Training needs up to 100 bytes of memory per character of text without spaces.
_MAX_TRAINING_CHARACTERS = 24_000_000
# Below this many lines, starting sentencepiece's threads costs more than they save.
_MIN_LINES_FOR_THREADING = 256
_ENCODING_CHUNK_SIZE = 1024  # lines; sentencepiece holds the GIL while it converts a call's ids to lists

Units = Literal["subwords", "words", "characters"]


class SubwordTokenizer:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._model = sentencepiece.SentencePieceProcessor(model_proto=serialized)

    @classmethod
    def train(cls, lines: Iterable[str], size: int, grow: bool = False, units: Units = "subwords") -> Self:
        """Trains at most `size` pieces. With `grow`, the size increases if the alphabet requires it.

        Subwords use BPE. A rare word is encoded as other words and characters, and a rare character as bytes.
        """
        sample = _sample_lines(lines, _MAX_TRAINING_CHARACTERS)
        if not any(line.strip() for line in sample):
            raise MmtkError("the input has no text to learn subwords from")
        words: list[str] = []
        if units == "words":
            max_words = max(0, size - len(cls.train(sample, size, grow, "characters")))
            words = [word.replace(" ", SPACE_MARK) for word in find_frequent_words(_escape_marks(sample))[:max_words]]
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(_escape_marks(sample)),
                model_writer=model,
                model_type="bpe" if units == "subwords" else "char",
                user_defined_symbols=words,  # matched longest first
                add_dummy_prefix=units != "characters",
                vocab_size=max(size, EOS + 2),  # otherwise the error omits the required size
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                split_by_unicode_script=False,
                max_sentence_length=1 << 15,
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if required := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                if grow:
                    return cls.train(sample, int(required[1]) + size // 2, units=units)
                hint = f"pass --vocab-size {required[1]} or more"
                raise MmtkError(f"{size} subwords are too few for this text's characters; {hint}") from None
            raise MmtkError(f"cannot learn subwords ({str(error).strip()}); use one sentence per line") from None
        return cls(model.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            subwords = cls(path.read_bytes())
        except (RuntimeError, ValueError):
            subwords = None
        if subwords is None or not subwords.serialized:
            raise MmtkError(f"{path}: not a subword model; use a file written by `mmtk tokenize --learn`")
        return subwords

    def save(self, path: Path) -> None:
        with atomic_file(path) as temporary_path:
            temporary_path.write_bytes(self.serialized)

    def __len__(self) -> int:
        return self._model.get_piece_size()

    def get_vocabulary(self) -> list[str]:
        return self._model.id_to_piece(list(range(len(self))))

    def get_text_pieces(self) -> dict[str, float]:
        """The pieces that represent their own literal text, with their scores."""
        model, ids = self._model, list(range(len(self)))
        kinds = zip(model.is_control(ids), model.is_unknown(ids), model.is_byte(ids), model.is_unused(ids), strict=True)
        entries = zip(self.get_vocabulary(), model.get_score(ids), kinds, strict=True)
        return {piece: score for piece, score, kind in entries if not any(kind)}

    @property
    def has_custom_rules(self) -> bool:
        """Whether the trainer was given normalization or denormalization rules, which can span pieces."""
        return b"user_defined" in self.serialized

    @cached_property
    def encodes_by_word(self) -> bool:
        """Whether a line's pieces are those of its space-separated words, each encoded alone."""
        scores, probe = self.get_text_pieces(), self._model.encode("a  ", out_type=str)
        return (
            not self.has_custom_rules
            and all(score.is_integer() for score in scores.values())  # ranks: a unigram model breaks ties by rounding
            and SPACE_MARK in scores
            and not any(SPACE_MARK in piece[1:] for piece in scores)
            and "".join(probe).count(SPACE_MARK) == 3  # a line gains one space, and loses none
            and probe[0].startswith(SPACE_MARK)
        )

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return list(chain.from_iterable(self.encode_in_chunks(lines)))

    def encode_in_chunks(self, lines: Sequence[str]) -> Iterator[list[list[int]]]:
        if len(lines) < _MIN_LINES_FOR_THREADING:  # a batch call always starts a thread
            yield list(map(self._model.encode, _escape_marks(lines)))
            return
        thread_pool = sentencepiece.ThreadPool(get_cpu_count())
        for start in range(0, len(lines), _ENCODING_CHUNK_SIZE):
            yield self._model.encode(
                _escape_marks(lines[start : start + _ENCODING_CHUNK_SIZE]), thread_pool=thread_pool
            )

    def encode_as_pieces(self, lines: Sequence[str]) -> list[list[str]]:
        thread_count = get_cpu_count() if len(lines) >= _MIN_LINES_FOR_THREADING else 1
        return self._model.encode(_escape_marks(lines), out_type=str, num_threads=thread_count)

    def tokenize(self, lines: Sequence[str]) -> list[str]:
        return list(map(" ".join, self.encode_as_pieces(lines)))

    def detokenize(self, lines: Sequence[str]) -> list[str]:
        """Only U+0020 separates pieces: a TAB or a no-break space can be a piece itself."""
        return self.decode([list(filter(None, line.split(" "))) for line in lines])

    def decode(self, sentences: Sequence[Sequence[Any]]) -> list[str]:
        """Decodes token ids or pieces.

        Byte tokens can encode a newline, which must not split the line, or SPACE_MARK, if no piece contains it.
        """
        if len(sentences) < _MIN_LINES_FOR_THREADING:
            texts = [self._model.decode(sentence) for sentence in sentences]
        else:
            texts = self._model.decode(list(sentences), num_threads=get_cpu_count())
        return [text.replace(SPACE_MARK, " ").replace(PLACEHOLDER, SPACE_MARK).replace("\n", " ") for text in texts]


def _escape_marks(lines: Iterable[str]) -> list[str]:
    return [line.replace(SPACE_MARK, PLACEHOLDER) for line in lines]


def _sample_lines(lines: Iterable[str], max_characters: int) -> list[str]:
    """Samples up to about `max_characters` at a fixed stride. It is odd, so both sides of interleaved pairs remain."""
    sample: list[str] = []
    stride, character_count, index = 1, 0, -1
    for index, line in enumerate(lines):
        if index % stride == 0:
            sample.append(line)
            character_count += len(line) + 1
            if character_count > max_characters:
                sample, stride = sample[::3], stride * 3
                character_count = sum(map(len, sample)) + len(sample)
    count_omitted("lines outside the sample that subwords are learned from", index + 1 - len(sample), is_total=True)
    return sample
