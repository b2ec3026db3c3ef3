"""Filtering, joining, splitting and statistics of records. This package does not import torch."""
