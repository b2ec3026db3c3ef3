"""The translation networks and their layers."""
