"""Word and subword tokenization, sentence segmentation and romanization. This package does not import torch."""
