"""One training loop, and a `TrainingTask` for each kind of model."""
