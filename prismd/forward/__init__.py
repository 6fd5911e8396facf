"""Passing a daemon's reports on to other systems. Nothing here commands anything."""
