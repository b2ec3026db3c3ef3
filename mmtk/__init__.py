"""Machine translation with images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmtk.errors import MmtkError
    from mmtk.metrics import score
    from mmtk.search.config import Decoding
    from mmtk.search.reranking import Reranker
    from mmtk.search.translator import Translator

__version__ = "0.4.0"
__all__ = ["Decoding", "MmtkError", "Reranker", "Translator", "score"]

# Imported on first use, so that the commands that need no model never load torch.
_EXPORT_MODULES = {
    "Decoding": "mmtk.search.config",
    "MmtkError": "mmtk.errors",
    "Reranker": "mmtk.search.reranking",
    "Translator": "mmtk.search.translator",
    "score": "mmtk.metrics",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'mmtk' has no attribute {name!r}")
    return getattr(import_module(_EXPORT_MODULES[name]), name)
