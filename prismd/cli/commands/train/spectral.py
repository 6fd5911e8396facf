from pathlib import Path
from typing import Annotated

import typer

from prismd.cli.commands.eval import Mask
from prismd.cli.options import Saturation
from prismd.errors import InputError


def command(
    data: Annotated[
        Path, typer.Argument(metavar="CUBE", help="Your own ground, from your sensor.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="Write the model here.")],
    mask: Mask = None,
    target: Annotated[
        Path | None,
        typer.Option(metavar="SPECTRUM", help="A spectrum to mix into the cube's ground."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="What detections are called; by default, the file's name."
        ),
    ] = None,
    test_share: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            min=0,
            max=0.9,
            help="How much of a masked cube to hold out for testing; 0 learns from all of it.",
        ),
    ] = 0.35,
    epochs: Annotated[int, typer.Option(metavar="N", min=1, max=10_000)] = 50,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**32)] = 0,
    saturation: Saturation = None,
) -> None:
    """Train Spectral-NN from a cube and a mask, a spectrum, or both.

    Example: prismd train spectral cube.hdr --mask mines.png --out mine.onnx
    """
    from prismd.evaluation.mask import read_mask
    from prismd.formats.cube import open_cube
    from prismd.formats.spectrum import read_spectrum

    if not mask and not target:
        raise InputError("give --mask FILE, --target SPECTRUM or both")
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: --out must name a file that ends in .onnx")
    cube = open_cube(data)
    # Pixels beside a target may hold some of it, and must not be taught as ground.
    truth = read_mask(mask, cube, margin=1) if mask else None
    spectrum = read_spectrum(target) if target else None
    label = label or (spectrum.name if spectrum else (mask or out).name.split(".")[0])
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        from prismd.training.spectral_nn.trainer import train_spectral
    except ModuleNotFoundError as error:
        raise InputError(f"training needs {error.name}: pip install 'prismd[train]'") from None
    done = train_spectral(cube, out, truth, spectrum, label, test_share, epochs, seed, saturation)
    given = {f"{done.target_pixels} marked pixels": truth, "its spectrum": spectrum}
    sources = " and ".join(name for name, source in given.items() if source)
    print(f"{out}: learnt {label} from {sources} against {done.ground_pixels} pixels of ground")
    if done.test_box:
        print(
            f"held-out region {' '.join(map(str, done.test_box))}: "
            f"AP {done.average_precision:.3f}, and ACE {done.ace_average_precision:.3f}"
        )
    else:
        reason = "no straight cut parts the objects, so " if truth and test_share else ""
        print(f"{reason}nothing was held out: check the model on other ground with prismd eval")
