"""Pictures, for every page and command."""
