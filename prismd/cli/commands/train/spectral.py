from pathlib import Path
from typing import Annotated

from prismd.cli import options
from prismd.cli.options import argument, open_searched, option, training
from prismd.errors import InputError


def command(
    data: Annotated[Path, argument("CUBE", "Your own ground, from your sensor.")],
    out: Annotated[Path, option("FILE.onnx", "Write the model here.")],
    mask: options.Mask = None,
    target: Annotated[
        Path | None, option("SPECTRUM", "A spectrum to mix into the cube's ground.")
    ] = None,
    label: Annotated[
        str | None, option("NAME", "What detections are called; by default, the file's name.")
    ] = None,
    test_share: Annotated[
        float,
        option(
            "SHARE",
            "How much of a masked cube to hold out for testing; 0 learns from all of it.",
            min=0,
            max=0.9,
        ),
    ] = 0.35,
    epochs: Annotated[int, option("N", "Passes over the data.", min=1, max=10_000)] = 50,
    seed: Annotated[int, option("N", "Decides the examples and weights.", min=0, max=2**32)] = 0,
    config: options.RigCalibration = None,
    dark: options.DarkCube = None,
    white: options.WhiteCube = None,
    saturation: options.Saturation = None,
) -> None:
    """Train Spectral-NN from a cube and a mask, a spectrum, or both.

    Example: prismd train spectral cube.hdr --mask mines.png --out mine.onnx
    """
    from prismd.evaluation.mask import read_mask
    from prismd.formats.spectrum import read_spectrum

    if not mask and not target:
        raise InputError("give --mask FILE, --target SPECTRUM or both")
    cube = open_searched(data, config, dark, white, saturation)
    # Pixels beside a target may hold some of it, and must not be taught as ground.
    truth = read_mask(mask, cube, margin=1) if mask else None
    spectrum = read_spectrum(target) if target else None
    label = label or (spectrum.name if spectrum else (mask or out).name.split(".")[0])
    with training(out):
        from prismd.training.spectral_nn.trainer import train_spectral
    done = train_spectral(cube, out, truth, spectrum, label, test_share, epochs, seed)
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
