"""64-bit hashes of records and sentences, so that no text stays in memory. They are valid within one process.

The UTF-8 bytes are hashed: Python hashes a string's internal representation, so "ok" and "歯" would collide.
"""

import re
import string
import unicodedata

from mmtk.corpus.records import SIDES, Record
from mmtk.text.normalization import normalize_nfc

_MOSES_ESCAPE = re.compile("&(?:amp|lt|gt|quot|apos|#91|#93|#124);")
_ASCII_SPACE_OR_PUNCTUATION = (string.whitespace + "\x1c\x1d\x1e\x1f" + string.punctuation).encode()
# Listed explicitly, because \W also matches Indic vowel signs. NFKC has replaced the other spaces.
_OTHER_SPACE_OR_PUNCTUATION = re.compile("[\x85¡«\xad»¿\u1680\u2000-\u206f、。〈-】〔-〟゠・]")


def hash_record(record: Record) -> int:
    """Hashes `src`, `tgt` and `image`; other keys are ignored."""
    parts = record.get("src", ""), record.get("tgt", ""), record.get("image", "")
    return hash(normalize_nfc("\0".join(parts)).encode())


def compute_overlap_keys(record: Record) -> list[int]:
    """Hashes each sentence, regardless of side, and the image. Records overlap if they share a hash."""
    keys = [hash(folded) for side in SIDES if (folded := _fold_text(record.get(side, "")))]
    if "image" in record:
        keys.append(hash(b"\0" + record["image"].encode()))
    return keys


def _fold_text(text: str) -> bytes:
    """Removes differences of case, spacing, punctuation, character width and Moses escapes."""
    text = unicodedata.normalize("NFKC", text).casefold()
    stripped = _MOSES_ESCAPE.sub("", text)
    if not stripped.isascii():
        stripped = _OTHER_SPACE_OR_PUNCTUATION.sub("", stripped)
    return stripped.encode().translate(None, _ASCII_SPACE_OR_PUNCTUATION) or "".join(text.split()).encode()
