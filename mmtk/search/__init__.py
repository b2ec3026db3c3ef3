"""Decoding, scoring and reranking, shared by all translation models."""
