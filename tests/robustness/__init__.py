"""Input and usage errors that are common in other toolkits, tested on every command that they apply to."""
