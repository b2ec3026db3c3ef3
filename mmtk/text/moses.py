"""sacremoses's tokenizer, corrected so that combining marks, joiners and recent letters stay in their words."""

import re
from typing import Any

import regex
from sacremoses import MosesTokenizer
from sacremoses.util import is_cjk

# Unicode's word boundaries (UAX 29) never separate these from the preceding character.
_EXTENDER = r"[\p{Word_Break=Extend}\p{Word_Break=Format}\p{Word_Break=ZWJ}]"
_EXTENDED_CHARACTER = regex.compile(
    rf"(\p{{Regional_Indicator}}{{2}}|.(?:\u200d\p{{Extended_Pictographic}}|{_EXTENDER})+)", regex.DOTALL
)


class _SymbolPadder:
    """Replaces the pattern that puts spaces around each symbol.

    That pattern takes most combining marks for symbols, and also the letters that are newer than its Unicode tables.
    """

    def __init__(self, symbol: re.Pattern[str]) -> None:
        self._symbol = symbol

    def sub(self, replacement: str, text: str) -> str:
        if text.isascii():
            return self._symbol.sub(replacement, text)
        parts = _EXTENDED_CHARACTER.split(text)
        parts[::2] = [self._symbol.sub(lambda match: _pad_symbol(match[0]), part) for part in parts[::2]]
        parts[1::2] = [_pad_symbol(part) if self._symbol.match(part) else part for part in parts[1::2]]
        return "".join(parts)


def _pad_symbol(cluster: str) -> str:
    """Outside Chinese, Japanese and Korean text, Moses makes each character of those scripts a token."""
    return cluster if cluster[0].isalpha() and not is_cjk(cluster[0]) else f" {cluster} "


class UnicodeMosesTokenizer(MosesTokenizer):
    PAD_NOT_ISALNUM: tuple[Any, str]

    def __init__(self, language: str) -> None:
        super().__init__(language)
        symbol, replacement = self.PAD_NOT_ISALNUM
        self.PAD_NOT_ISALNUM = _SymbolPadder(symbol), replacement
