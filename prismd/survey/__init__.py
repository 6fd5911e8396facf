"""The survey job: from raw flight lines to ranked candidates, a coverage map and a report."""
