"""Iterative back-translation: training a multimodal translator without triplets."""
