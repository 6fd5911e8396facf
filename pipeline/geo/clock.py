"""Time stamps that never run backwards."""


class SteadyClock:
    """Makes up for the steps back of a stream's clock, as when NTP sets the host's."""

    def __init__(self, disorder_s: float) -> None:
        """Stamps may come this much out of order."""
        self._disorder_ns, self._before_ns, self._last_ns = disorder_s * 1e9, 0, 0
        self.added_ns = 0

    def steadied(self, time_ns: int) -> int:
        step_ns = time_ns - self._last_ns
        if time_ns < min(self._before_ns, self._last_ns) - self._disorder_ns:
            self.added_ns += max(self._last_ns - self._before_ns, 0) - step_ns
        elif abs(step_ns - self.added_ns) < self.added_ns / 4:  # it has stepped forward again
            self.added_ns = 0
        self._before_ns, self._last_ns = self._last_ns, time_ns
        return time_ns + self.added_ns
