from typing import Annotated

from typer import Option

from mmtk.cli.options import InputFile, OutputFile


def romanize(
    file: InputFile = None,
    reverse: Annotated[bool, Option("--reverse", help="Convert romaji to katakana.")] = False,
    output_path: OutputFile = None,
) -> None:
    """Write Japanese in Hepburn romaji, or romaji in katakana.

    The long-vowel mark is a hyphen, so that the katakana can be restored. Other scripts pass through.

    Example:
      echo オートマトン | mmtk romanize              # o-tomaton
      echo riterashi- | mmtk romanize --reverse    # リテラシー
    """
    from mmtk.cli.streaming import convert_lines
    from mmtk.text import romaji

    convert_lines(romaji.deromanize if reverse else romaji.romanize, "romanize", file, output_path, fork=True)
