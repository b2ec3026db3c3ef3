"""Readers that convert external corpus formats to records."""
