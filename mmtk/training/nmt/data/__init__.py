"""A translator's training data, from records to batches."""
