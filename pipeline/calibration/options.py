"""The settings that live frames and files share."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from prismd.settings import ConfigFile, Settings

Reflectance = Annotated[float, Field(gt=0, le=1.5)] | ConfigFile


class Panel(Settings):
    """A ground panel of known reflectance, as the sensor saw it."""

    cube: ConfigFile
    """The raw cube that shows it; for a camera, a recording."""
    box: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]
    """(x0, y0, x1, y1) in pixels, well inside its edges."""
    reflectance: Reflectance
    """A number from 0 to 1, or its spectrum's file."""


class CalibrationOptions(Settings):
    dark: ConfigFile | None = None
    """Frames with the lens covered: an ENVI cube, or a recording."""
    white: ConfigFile | None = None
    """Frames filled by a white panel, at every wavelength and analyser angle in use."""
    white_dark: ConfigFile | None = None
    """The dark at the white's exposure, where that differs from the flight's."""
    white_reflectance: Reflectance = 1.0
    """A number from 0 to 1, or the panel's spectrum."""
    panels: tuple[Panel, ...] = Field((), max_length=64)
    """For an empirical line, which also removes haze if there are two or more."""
    downwelling: ConfigFile | None = None
    """A light sensor's log: UTC seconds since 1970, then one column of irradiance, or one under
    each wavelength. Lines are corrected to the light of its first row."""
    downwelling_at: float | None = None
    """When the white or the panels were taken, in those seconds, if not at the log's start."""
    exposure_us: float | None = Field(None, gt=0)
    """The flight's exposure, where its frames or files don't say."""
    white_exposure_us: float | None = Field(None, gt=0)
    """The white's exposure, where its file doesn't say."""
    saturation: float | None = Field(None, gt=0)
    """The raw value at which the sensor clips, where its frames or files don't say."""
    bad_nm: tuple[tuple[float, float], ...] = ()
    """Ranges of wavelength to leave out, such as [[755, 770]]."""
    dead_elements: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """[sample, band] of faulty elements that the references don't reveal."""

    @model_validator(mode="after")
    def _has_a_reference(self) -> Self:
        references = self.dark or self.white or self.panels or self.downwelling
        if not (references or self.bad_nm or self.dead_elements):
            raise ValueError("calibration needs a dark, a white or panels, or a downwelling log")
        return self
