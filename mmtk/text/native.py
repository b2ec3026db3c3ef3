"""Loads the pybind11 module built from csrc/text/. Its callers fall back to Python, with the same results."""

import functools
import importlib
import os
from types import ModuleType

from mmtk.progress import log_message


@functools.cache
def load_native_text() -> ModuleType | None:
    """None if MMTK_NATIVE is 0, or if the module was not built for this Python."""
    if os.environ.get("MMTK_NATIVE") == "0":
        return None
    try:
        return importlib.import_module("mmtk.text._native_text")
    except ImportError as error:
        log_message(f"mmtk: tokenizing without the native text module ({error}); reinstall mmtk with g++ on PATH")
        return None
