"""Every trainer and its data. The trainers need the `train` extra."""
