"""The networks and their storage format."""
