"""Text, record and image I/O. This package does not import torch."""
