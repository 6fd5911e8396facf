"""Counting results, for the closing line of a command."""

from dataclasses import dataclass

from prismd.messages import Detection, Gap, Message


@dataclass
class Tally:
    detections: int = 0
    frames_missed: int = 0
    pixels_missed: int = 0
    outages: int = 0

    def write(self, message: Message) -> None:
        if isinstance(message, Detection):
            self.detections += 1
        elif isinstance(message, Gap):
            self.pixels_missed += message.pixels or 0
            self.frames_missed += 0 if message.pixels else message.count
            self.outages += not message.count

    def __str__(self) -> str:
        counts = (
            (self.frames_missed, "frames"),
            (self.pixels_missed, "pixels"),
            (self.outages, "stretches of unknown length"),
        )
        missed = " and ".join(f"{count:,} {what}" for count, what in counts if count)
        found = f"{self.detections:,} detection{'s' * (self.detections != 1)}"
        return f"{found}; {missed} were not examined" if missed else found
