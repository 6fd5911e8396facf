"""Where cameras differ from GenICam's standard names and habits. A config's `names` go first."""

OTHER_NAMES = {
    "AcquisitionFrameRate": ("AcquisitionFrameRateAbs",),  # older GigE cameras, as all `Abs`
    "AcquisitionFrameRateEnable": (
        "AcquisitionFrameRateEnabled",  # Point Grey
        "EnAcquisitionFrameRate",  # Specim FX10 and FX17
    ),
    "ExposureTime": ("ExposureTimeAbs",),
    "FrameStart": ("FrameBurstStart",),  # Hikrobot's entry of `TriggerSelector`
    "Gain": ("GainAbs",),
    "GammaEnable": ("GammaEnabled",),  # Point Grey
    "TimestampLatch": ("GevTimestampControlLatch",),
    "TimestampLatchValue": ("GevTimestampValue",),
}
ACTS_ON_CHANGE = {"MotorShutter_PulseFwd", "MotorShutter_PulseRev"}
"""A Specim FX's shutter may ignore a write of the value that it already holds."""
TOP_OF_16_BITS = 0xFF00
"""No sensor fills 16 bits, and most put theirs at the high end. Any depth clips above this."""
TOP_OF_16_BITS_BY_VENDOR = {"Basler": 4_095}
"""Those that put them at the low end, for a camera that doesn't state its range."""
