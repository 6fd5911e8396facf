"""The architectures. Each module here is one, named as its file is but with dashes.

A module has `PARTS`, the names that `without` may switch off, and `build(design)`, which returns a
network from images to a list of feature maps, finest first. The shared head is put on those.
"""

import pkgutil
from importlib import import_module

import msgspec
from torch import nn

from prismd.errors import InputError
from prismd.settings import check_choice, suggest


class Design(msgspec.Struct, frozen=True, kw_only=True):
    """All that is needed to build a network again."""

    architecture: str
    channels: int
    classes: int
    planes: tuple[str, ...] = ()
    width: float = 1.0
    without: tuple[str, ...] = ()

    def scaled(self, channels: int) -> int:
        """A layer's channels at this width, as a multiple of 8."""
        return max(round(channels * self.width / 8), 1) * 8


def build_body(design: Design) -> nn.Module:
    known = [each.name.replace("_", "-") for each in pkgutil.iter_modules(__path__)]
    check_choice("architecture", name := design.architecture, known)
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    for part in design.without:
        if part not in module.PARTS:
            hint = suggest(part, list(module.PARTS)) if module.PARTS else "it has none to leave out"
            raise InputError(f"{name} has no part {part!r}; {hint}")
    body: nn.Module = module.build(design)
    return body
