"""Frozen image encoders, and the cache of their features."""
