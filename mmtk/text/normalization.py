"""Unicode NFC normalization that preserves CJK compatibility ideographs."""

import re
import unicodedata

# NFC would also replace the compatibility ideographs, which are how some Japanese names are spelled.
_COMPOSABLE = re.compile("[^\uf900-\ufaff\U0002f800-\U0002fa1f]+")


def normalize_nfc(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return text
    return _COMPOSABLE.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)
