"""Metrics for generated images. They need torch, so they are separate from `metrics`."""
