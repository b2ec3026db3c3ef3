"""The synthetic corpus of `mmtk demo`."""
