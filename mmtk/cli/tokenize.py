import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Option

from mmtk.cli.options import InputFile, OutputFile
from mmtk.cli.path_roles import FILE_OUTPUT, MODEL_INPUT
from mmtk.errors import UsageError

DEFAULT_VOCAB_SIZE = 8000
# Sentencepiece skips a line of over 32,768 bytes, and a character takes up to four.
_MAX_LEARNED_LINE_CHARACTERS = 8000
_LINE_CHUNK = re.compile(rf"(.{{1,{_MAX_LEARNED_LINE_CHARACTERS}}})(?: |$)|(.{{{_MAX_LEARNED_LINE_CHARACTERS}}})")


def tokenize(
    file: InputFile = None,
    lang: Annotated[str | None, Option(metavar="CODE", help="Split into words with Moses, or fugashi for ja.")] = None,
    learn: Annotated[Path | None, Option(metavar="SPM", help="Train and save a subword model."), FILE_OUTPUT] = None,
    model: Annotated[Path | None, Option(metavar="SPM", help="Apply this subword model."), MODEL_INPUT] = None,
    reverse: Annotated[bool, Option("--reverse", help="Join words or subwords again.")] = False,
    lowercase: Annotated[bool, Option("--lowercase", help="Lowercase the text.")] = False,
    escape: Annotated[bool, Option("--escape", help="With --lang: write &apos; and the like.")] = False,
    normalize_punctuation: Annotated[
        bool, Option("--normalize-punctuation", help="With --lang: plain quotes and dashes.")
    ] = False,
    vocab_size: Annotated[
        int | None, Option(min=1, metavar="N", help=f"With --learn: maximum size. [default: {DEFAULT_VOCAB_SIZE}]")
    ] = None,
    output_path: OutputFile = None,
) -> None:
    """Split text into words or subwords, or join them again.

    Training and translation need none of this: a model does its own text processing.

    Example:
      mmtk tokenize raw.de --lang de --lowercase > tok.de
      cat train.en train.de | mmtk tokenize --learn joint.spm --vocab-size 8000
      mmtk tokenize test.en --model joint.spm | mmtk tokenize --model joint.spm --reverse
    """
    from mmtk.cli.streaming import convert_lines
    from mmtk.corpus.lines import read_line_batches

    if sum(mode is not None for mode in (lang, learn, model)) != 1:
        raise UsageError("expected exactly one of --lang (words), --learn (learn subwords) and --model (apply them)")
    if (escape or normalize_punctuation) and (lang is None or reverse):
        raise UsageError("--escape and --normalize-punctuation require --lang, without --reverse")
    if vocab_size and not learn:
        raise UsageError("--vocab-size requires --learn")
    if learn and (reverse or output_path):
        raise UsageError("--learn writes only its model; omit --reverse and --out")

    def apply_case(lines: list[str]) -> list[str]:
        return list(map(str.lower, lines)) if lowercase else lines

    convert_input = partial(convert_lines, label="tokenize", file=file, output_path=output_path)
    if lang is not None:
        from mmtk.text.word_tokenizer import build_word_detokenizer, build_word_tokenizer

        if reverse:
            convert = build_word_detokenizer(lang)
        else:
            convert = build_word_tokenizer(lang, escape=escape, normalize_punctuation=normalize_punctuation)
        # Lowercased last, because Moses uses case to distinguish an abbreviation from a sentence end.
        convert_input(lambda lines: apply_case(list(map(convert, lines))), fork=True)
        return

    from mmtk.text.subword_tokenizer import SubwordTokenizer

    if learn:
        text = chain.from_iterable(map(apply_case, read_line_batches(file)))
        SubwordTokenizer.train(_split_long_lines(text), vocab_size or DEFAULT_VOCAB_SIZE).save(learn)
    elif model:
        tokenizer = SubwordTokenizer.load(model)
        if reverse:
            convert_input(lambda lines: apply_case(tokenizer.detokenize(lines)))
        else:
            convert_input(lambda lines: tokenizer.tokenize(apply_case(lines)))


def _split_long_lines(lines: Iterable[str]) -> Iterator[str]:
    """Splits at spaces where there are any."""
    for line in lines:
        if len(line) <= _MAX_LEARNED_LINE_CHARACTERS:
            yield line
        else:
            yield from (match[1] or match[2] for match in _LINE_CHUNK.finditer(line))
