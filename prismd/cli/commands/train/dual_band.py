from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prismd.errors import InputError


def command(
    data: Annotated[Path, Argument(metavar="DATA.yaml", help="Labelled pairs in the YOLO layout.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The report goes beside it, as .txt.")],
    minutes: Annotated[float, Option(metavar="N", help="The time for all the searches.")] = 10,
    ranges: Annotated[
        list[float] | None,
        Option("--range", metavar="METRES", help="A bin's range; repeat. [13, from 100 to 2,100]"),
    ] = None,
    families: Annotated[
        list[str] | None,
        Option(
            "--family",
            metavar="NAME",
            help="Search only logistic, svm, extra-trees, random-forest or decision-tree; repeat.",
        ),
    ] = None,
    network: Annotated[
        Path | None,
        Option(metavar="FILE.onnx", help="Set the fusion's thresholds for this network, on val."),
    ] = None,
    start: Annotated[
        Path | None,
        Option(
            "--from", metavar="FILE.onnx", help="Keep this classifier; only set its thresholds."
        ),
    ] = None,
) -> None:
    """Train the range-conditioned classifier of 808/905 nm spots.

    Example: prismd train dual-band pairs/data.yaml --out classifier.onnx --minutes 10
    """
    from prismd.formats.yolo_dataset import open_dataset
    from prismd.pipeline.dual_band.bins import RANGES_M, bins_at

    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out}: --out must name a file that ends in .onnx")
    if not all(0 < value < 1e6 for value in (minutes, *(ranges or ()))):
        raise InputError("--minutes and --range must be above 0 and below a million")
    if start and not network:
        raise InputError("--from needs --network, for which to set the thresholds")
    dataset = open_dataset(data)
    try:
        import pycocotools  # noqa: F401  (needed only at the end, when it would be too late)

        from prismd.pipeline.dual_band.candidates import CandidateNetwork
        from prismd.training.dual_band.search import FAMILIES
        from prismd.training.dual_band.thresholds import set_thresholds
        from prismd.training.dual_band.trainer import train
    except ModuleNotFoundError as error:
        raise InputError(f"training needs {error.name}: pip install 'prismd[train]'") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    report = out.with_suffix(".txt")
    if network:  # a fault in either should not wait for the end of the search
        CandidateNetwork(network, dataset.names)
        dataset.images("val")
    if not start:
        chosen = [*dict.fromkeys(families or FAMILIES)]
        text = train(dataset, out, bins_at(ranges or RANGES_M), minutes, chosen)
        report.write_text(f"{text}\n", "utf-8")
        print(*(line for line in text.splitlines() if line[:1].strip()), sep="\n")
    if network:
        print(set_thresholds(start or out, network, dataset, out))
    print(f"→ {out}" if start else f"→ {out}, with each bin's confusion matrix in {report}")
