"""Further pre-training of BERT."""
