"""A file for each op: its contract, its plain PyTorch reference and the dispatch to csrc."""
