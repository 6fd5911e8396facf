"""Cameras behind the real GenApi: a description of each, and firmware that answers its registers.

They are modelled on what other people's drivers do, and were not taken from any real camera.
"""

import struct
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from genicam import genapi, gentl

from tests.drivers import rigs
from tests.drivers.stand_ins import Acquirer

HEAD = """<?xml version="1.0" encoding="utf-8"?>
<RegisterDescription ModelName="Model" VendorName="Maker" StandardNameSpace="None"
 SchemaMajorVersion="1" SchemaMinorVersion="1" SchemaSubMinorVersion="0"
 MajorVersion="1" MinorVersion="0" SubMinorVersion="0"
 ProductGuid="00000000-0000-0000-0000-000000000001"
 VersionGuid="00000000-0000-0000-0000-000000000002"
 xmlns="http://www.genicam.org/GenApi/Version_1_1">
<Category Name="Root"/><Port Name="Device"/>"""
COMMAND = object()
AUTO, OFF_ON = ("Continuous", "Off"), ("Off", "On")
FORMATS = "Mono8", "Mono12", "Mono16", "BayerRG8", "BayerGB12", "RGB8", "BGR8", "BGRa8"
STANDARD = {
    "Width": 64,
    "Height": 64,
    "PayloadSize": 4_096,
    "PixelFormat": FORMATS,
    "ExposureAuto": AUTO,
    "ExposureTime": 5_000.0,
    "LongestExposure": 0.0,
    "AcquisitionFrameRateEnable": False,
    "AcquisitionFrameRate": 100.0,
    "HighestRate": 0.0,
    "Gain": 3.0,
    "GammaEnable": True,
    "TriggerSelector": ("AcquisitionStart", "FrameStart"),
    "TriggerMode": OFF_ON,
    "TriggerSource": ("Line0", "Software"),
    "TriggerSoftware": COMMAND,
    "CounterSelector": ("Counter0", "Counter1"),
    "CounterEventSource": ("Off", "FrameTrigger", "ExposureStart"),
    "CounterValue": 0,
    "TimestampLatch": COMMAND,
    "TimestampLatchValue": 0,
}
"""A tuple lists an enumeration's entries, of which the first is set at power-up."""
SELECTORS = {
    "TriggerMode": "TriggerSelector",
    "TriggerSource": "TriggerSelector",
    "CounterEventSource": "CounterSelector",
    "CounterValue": "CounterSelector",
}
LIMITS = {"ExposureTime": "LongestExposure", "AcquisitionFrameRate": "HighestRate"}
PACING = *LIMITS, "AcquisitionFrameRateEnable"


@dataclass
class Model:
    vendor: str = "Maker"
    features: dict = field(default_factory=dict)
    """Beyond the standard ones. None takes one away."""
    names: dict = field(default_factory=dict)
    """The maker's own, for standard features."""
    locks: dict = field(default_factory=dict)
    """A feature, and the formula in `V` and the feature under which it can't be written."""


MODELS = {
    "standard": Model(),
    "fx10": Model(
        "Specim",
        {"MotorShutter_PulseRev": 200, "Gain": None},
        {"AcquisitionFrameRateEnable": "EnAcquisitionFrameRate"},
    ),
    "point-grey": Model(
        "Point Grey Research",
        {"AcquisitionFrameRateAuto": AUTO, "Gamma": 1.25},
        {
            "AcquisitionFrameRateEnable": "AcquisitionFrameRateEnabled",
            "GammaEnable": "GammaEnabled",
        },
        {
            "AcquisitionFrameRate": ("V = 0", "AcquisitionFrameRateAuto"),
            "Gamma": ("V = 0", "GammaEnable"),
            "TriggerSource": ("V = 1", "TriggerMode"),
        },
    ),
    "hikrobot": Model(
        "Hikrobot", {"TriggerSelector": ("FrameBurstStart",), "AcquisitionBurstFrameCount": 3}
    ),
    "older-basler": Model(
        "Basler",
        {"Gain": None, "GainRaw": 300},
        {"ExposureTime": "ExposureTimeAbs", "AcquisitionFrameRate": "AcquisitionFrameRateAbs"},
    ),
    "no-rate-switch": Model(features={"AcquisitionFrameRateEnable": None}),
    "unheard-of": Model(names={"AcquisitionFrameRateEnable": "PaceOn"}),
}
LEAST = {"GainRaw": 136, "AcquisitionFrameRate": 1}


class Firmware(genapi.AbstractPort):
    """Eight bytes for each feature. GenApi caches all but the counter and the clock."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.features = {k: v for k, v in (STANDARD | model.features).items() if v is not None}
        self.plugged_in, self.shutter_open, self.on_trigger = True, False, lambda: None
        self._values = {}

    def __getitem__(self, name):
        if name == "LongestExposure":
            return 1e6 / self["AcquisitionFrameRate"] if self._paced() else 1e7
        if name == "HighestRate":
            return min(1e6 / self["ExposureTime"], 330)
        usual = self.features.get(name)
        return self._values.get(self._key(name), usual[0] if isinstance(usual, tuple) else usual)

    def __setitem__(self, name, value):
        self._values[self._key(name)] = value

    def rate_hz(self):
        return self["AcquisitionFrameRate" if self._paced() else "HighestRate"]

    def triggered_by(self):
        """Each selector whose trigger is on, and its source."""
        return {
            each: self._values.get(("TriggerSource", each), "Line0")
            for each in self.features["TriggerSelector"]
            if self._values.get(("TriggerMode", each)) == "On"
        }

    def count_trigger(self):
        for each in self.features.get("CounterSelector", ()):
            if self._values.get(("CounterEventSource", each)) == "FrameTrigger":
                key = "CounterValue", each
                self._values[key] = self._values.get(key, 0) + 1

    def get_access_mode(self):
        return genapi.EAccessMode.RW

    def read(self, address, length):
        name, usual = self._feature(address)
        value = 0 if usual is COMMAND else self[name]
        if isinstance(usual, tuple):
            value = usual.index(value)
        return struct.pack("<d" if isinstance(usual, float) else "<q", value)

    def write(self, address, data):
        name, usual = self._feature(address)
        (value,) = struct.unpack("<d" if isinstance(usual, float) else "<q", data)
        if name == "TriggerSoftware" and "Software" in self.triggered_by().values():
            self.on_trigger()
        elif name == "TimestampLatch":
            rigs.time.sleep(1e-4)
            self["TimestampLatchValue"] = ticks()
        elif name == "MotorShutter_PulseRev":
            self.shutter_open |= value != self[name]
        self[name] = usual[value] if isinstance(usual, tuple) else value
        self["ExposureTime"] = min(self["ExposureTime"], self["LongestExposure"])

    def description(self):
        return HEAD + "".join(map(self._described, self.features)) + "</RegisterDescription>"

    def _paced(self):
        return self["AcquisitionFrameRateEnable"] in (True, None)

    def _key(self, name):
        return (name, self[SELECTORS[name]]) if name in SELECTORS else name

    def _feature(self, address):
        if not self.plugged_in:
            raise gentl.IoException("the device does not answer")
        return list(self.features.items())[address // 8]

    def _described(self, name):
        usual, own = self.features[name], self.model.names.get(name, name)
        changed_by = PACING if name in LIMITS.values() else [SELECTORS.get(name)]
        volatile = usual is COMMAND or name.endswith("Value")
        kind = "FloatReg" if isinstance(usual, float) else "IntReg"
        text = (
            f'<{kind} Name="{name}Reg"><Address>{8 * list(self.features).index(name)}</Address>'
            "<Length>8</Length><AccessMode>RW</AccessMode><pPort>Device</pPort>"
            f"<Cachable>{'NoCache' if volatile else 'WriteThrough'}</Cachable>"
            + "".join(
                f"<pInvalidator>{x}Reg</pInvalidator>" for x in changed_by if x in self.features
            )
            + f"<Endianess>LittleEndian</Endianess></{kind}>"
        )
        lock, value = "", f"<pValue>{name}Reg</pValue>"
        if name in self.model.locks:
            formula, other = self.model.locks[name]
            lock = f"<pIsLocked>{name}Lock</pIsLocked>"
            text += f'<IntSwissKnife Name="{name}Lock"><pVariable Name="V">{other}Reg</pVariable>'
            text += f"<Formula>{formula}</Formula></IntSwissKnife>"
        if usual is COMMAND:
            kind, body = "Command", f"{value}<CommandValue>1</CommandValue>"
        elif isinstance(usual, tuple):
            entry = '<EnumEntry Name="{1}"><Value>{0}</Value></EnumEntry>'
            kind, body = "Enumeration", "".join(entry.format(*x) for x in enumerate(usual)) + value
        elif isinstance(usual, bool):
            kind, body = "Boolean", value
        else:
            kind = "Float" if isinstance(usual, float) else "Integer"
            body = f"{value}<Min>{LEAST.get(name, 0)}</Min>"
            body += f"<pMax>{LIMITS[name]}Reg</pMax>" if name in LIMITS else ""
        return f'{text}<{kind} Name="{own}">{lock}{body}</{kind}>'


def ticks():
    return round(rigs.time.monotonic() * 1e9)


class Described(Acquirer, nullcontext):
    """Harvesters' acquirer for such a camera. Each frame holds the bytes of `image`."""

    def __init__(self, model, transport="GEV", usb_bytes=np.inf):
        super().__init__()
        self.enter_result = self
        self.firmware = Firmware(MODELS[model] if isinstance(model, str) else model)
        self.firmware.on_trigger = self.take_trigger
        self.remote_device.node_map = genapi.NodeMap()
        self.remote_device.node_map.load_xml_from_string(self.firmware.description())
        self.remote_device.node_map.connect(self.firmware, "Device")
        self.info = SimpleNamespace(
            vendor=self.firmware.model.vendor, model="Model", serial_number="1", tl_type=transport
        )
        self.image = np.zeros((64, 64, 4), "u1")
        self.exposed, self.busy, self._usb_bytes, self._due = 0, False, usb_bytes, None

    def start(self):
        if self.num_buffers * self.firmware["PayloadSize"] > self._usb_bytes:
            raise gentl.ResourceInUseException("could not submit the transfers")
        self._due = rigs.time.monotonic()

    def take_trigger(self):
        self.firmware.count_trigger()
        if len(self.firmware.triggered_by()) == 1 and not self.busy:
            for _ in range(self.firmware["AcquisitionBurstFrameCount"] or 1):
                self._expose()

    def try_fetch(self, timeout, is_raw):
        runs_free = self.firmware.plugged_in and not self.firmware.triggered_by()
        if runs_free and (wait := self._due - rigs.time.monotonic()) <= timeout:
            rigs.time.sleep(max(wait, 0))
            self._due += 1 / self.firmware.rate_hz()
            self._expose()
        return super().try_fetch(0, is_raw) if self.buffers else rigs.time.sleep(timeout)

    def _expose(self):
        self.exposed += 1
        fields = {"raw_buffer": self.image.tobytes(), "frame_id": self.exposed}
        self.buffers.append(fields | {"timestamp": ticks(), "timestamp_ns": ticks()})


def connect(monkeypatch, camera, *others):
    """Make it the camera that `genicam` finds, with these others on the same computer."""
    cameras = [each.info for each in (camera, *others)]
    harvester = SimpleNamespace(device_info_list=cameras, create=lambda _: camera)
    monkeypatch.setattr("prismd.drivers.cameras.gentl.harvest", lambda _: nullcontext(harvester))
    return camera
