"""Model directories: reading, writing, migrating, downloading and exporting."""
