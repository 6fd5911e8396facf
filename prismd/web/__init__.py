"""The live view: a page that watches the daemon and can change nothing."""
