"""A GenICam camera's trigger input, and the counter that watches it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prismd.drivers.cameras.nodes import Nodes


def switch_off(nodes: "Nodes") -> None:
    """Any one selector that was left on would stop the frames. The frame's stays selected."""
    present = nodes.get("TriggerSelector")
    for selector in nodes.entries("TriggerSelector"):
        nodes.prefer("TriggerSelector", selector)
        nodes.prefer("TriggerMode", "Off")
    nodes.prefer("TriggerSelector", nodes.entry("TriggerSelector", "FrameStart") or present)
    nodes.prefer("TriggerMode", "Off")


def switch_on(nodes: "Nodes", source: str, activation: str | None) -> None:
    """One frame for each trigger."""
    nodes.prefer("TriggerSelector", nodes.entry("TriggerSelector", "FrameStart") or "FrameStart")
    nodes.prefer("AcquisitionBurstFrameCount", 1)
    nodes.set("TriggerSource", source)
    if activation:
        nodes.prefer("TriggerActivation", activation)
    nodes.set("TriggerMode", "On")


def select_counter(nodes: "Nodes", line: str) -> bool:
    """Have a counter that is in no other use count triggers. False if there is none."""
    for counter in nodes.entries("CounterSelector"):
        nodes.prefer("CounterSelector", counter)
        event = nodes.entry("CounterEventSource", "FrameTrigger", line)
        if event and nodes.get("CounterEventSource") in ("Off", event):
            nodes.prefer("CounterEventSource", event)
            if edge := nodes.entry("CounterEventActivation", "RisingEdge"):
                nodes.prefer("CounterEventActivation", edge)
            return True
    return False
