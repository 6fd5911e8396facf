"""A GenICam camera's features, each read back once it is set."""

from collections.abc import Mapping
from contextlib import suppress
from logging import DEBUG
from math import inf, isclose
from typing import Any

from prismd.drivers.cameras.gentl import ERRORS, cause
from prismd.drivers.cameras.makers import ACTS_ON_CHANGE, OTHER_NAMES
from prismd.drivers.device import DeviceError, transcript

Value = bool | int | float | str

WRITE_ONLY = 2
"""Lower access modes mean that a feature is absent, and higher ones that it can be read."""
ROUNDING = 0.1
"""Cameras round times and rates to their own clock. More than this share is a refusal."""


class Nodes:
    """Features by their standard names. `names` has the camera's own, or "" to hide one."""

    def __init__(self, node_map: Any, camera: str, names: Mapping[str, str] = {}) -> None:
        self.camera, self._map, self._own_names = camera, node_map, names
        for standard, own in names.items():
            is_entry = standard in ("FrameStart", "FrameTrigger")
            if own and not is_entry and not hasattr(node_map, own):
                raise DeviceError(f"{camera} has no feature {own}")

    def has(self, name: str) -> bool:
        return self._node(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        """A feature's value in the camera itself, or `default` if the camera lacks it."""
        if (node := self._node(name)) is None:
            return default
        try:
            value = _uncached(node)
        except ERRORS as error:
            raise DeviceError(f"{self.camera}: can't read {name}: {cause(error)}") from None
        transcript.debug("%s: read %s = %r", self.camera, name, value)
        return value

    def limits(self, name: str) -> tuple[Any, Any]:
        """A number's least and greatest value, as the other features now allow."""
        node = self._node(name)
        return (-inf, inf) if node is None else (node.min, node.max)

    def entries(self, name: str) -> tuple[str, ...]:
        """What an enumeration can now be set to."""
        return tuple(getattr(self._node(name), "symbolics", ()))

    def entry(self, name: str, *wanted: str) -> str | None:
        """The first of these that an enumeration offers, by the camera's name for it."""
        offered = self.entries(name)
        return next((own for each in wanted for own in self._names(each) if own in offered), None)

    def set(self, name: str, value: Value) -> None:
        """Set a feature. A command, such as `UserSetLoad`, is run by any value."""
        node = self._node(name)
        if node is None:
            raise DeviceError(f"{self.camera} has no feature {name}")
        transcript.debug("%s: set %s = %r", self.camera, name, value)
        try:
            if hasattr(node, "execute"):
                node.execute()
                return
            if name in ACTS_ON_CHANGE:
                node.value = int(value) - 1
            node.value = value
            if self._access(node) == WRITE_ONLY:
                return
        except (*ERRORS, TypeError, ValueError, OverflowError) as error:
            why = cause(error) if isinstance(error, ERRORS) else "that is the wrong kind of value"
            raise DeviceError(f"{self.camera} refused {name} = {value!r}: {why}") from None
        if not _agrees(kept := self.get(name), value):
            raise DeviceError(f"{self.camera} made {name} {kept!r}, not {value!r}")

    def prefer(self, name: str, value: Value) -> None:
        """Set a feature if the camera has it, and it differs."""
        if self.get(name, value) != value:
            self.set(name, value)

    def transcribe(self, when: str) -> None:
        """Every feature that can be read, if a transcript is being kept."""
        for node in self._map.nodes if transcript.isEnabledFor(DEBUG) else ():
            with suppress(*ERRORS, UnicodeError):
                if node.node.is_feature() and hasattr(node, "get_value"):
                    name, value = node.node.name, _uncached(node)
                    transcript.debug("%s, %s: %s = %s", self.camera, when, name, value)

    def _names(self, name: str) -> tuple[str, ...]:
        own = self._own_names.get(name)
        return (name, *OTHER_NAMES.get(name, ())) if own is None else (own,) * bool(own)

    def _node(self, name: str) -> Any:
        for each in self._names(name):
            node = getattr(self._map, each, None)
            if node is not None and self._access(node) >= WRITE_ONLY:
                return node
        return None

    def _access(self, node: Any) -> int:
        try:
            return int(node.get_access_mode())
        except ERRORS as error:
            raise DeviceError(f"{self.camera} stopped answering: {cause(error)}") from None


def _uncached(node: Any) -> Any:
    """GenApi would answer `node.value` from its cache, even for a camera that has gone."""
    return node.get_value(verify=False, ignore_cache=True)


def _agrees(kept: Value, asked: Value) -> bool:
    if isinstance(kept, float):
        return isclose(kept, float(asked), rel_tol=ROUNDING, abs_tol=0.1)
    return kept == asked or str(kept) == asked
