"""The `prismd` command."""
