from pathlib import Path
from typing import Annotated

from prismd.cli.options import argument, option, training
from prismd.errors import InputError


def command(
    data: Annotated[Path, argument("DATA.yaml", "Labelled pairs in the YOLO layout.")],
    out: Annotated[Path, option("FILE.onnx", "The report goes beside it, as .txt.")],
    minutes: Annotated[float, option("N", "The time for all the searches.")] = 10,
    ranges: Annotated[
        list[float] | None,
        option("METRES", "A bin's range; repeat. [13, from 100 to 2,100]", "--range"),
    ] = None,
    families: Annotated[
        list[str] | None,
        option(
            "NAME",
            "Search only logistic, svm, extra-trees, random-forest or decision-tree; repeat.",
            "--family",
        ),
    ] = None,
    network: Annotated[
        Path | None, option("FILE.onnx", "Set the fusion's thresholds for this network, on val.")
    ] = None,
    start: Annotated[
        Path | None, option("FILE.onnx", "Keep this classifier; only set its thresholds.", "--from")
    ] = None,
) -> None:
    """Train the range-conditioned classifier of 808/905 nm spots.

    Example: prismd train dual-band pairs/data.yaml --out classifier.onnx --minutes 10
    """
    from prismd.formats.yolo_dataset import open_dataset
    from prismd.pipeline.dual_band.bins import RANGES_M, bins_at

    if not all(0 < value < 1e6 for value in (minutes, *(ranges or ()))):
        raise InputError("--minutes and --range must be above 0 and below a million")
    if start and not network:
        raise InputError("--from needs --network, for which to set the thresholds")
    dataset = open_dataset(data)
    with training(out):
        from prismd.pipeline.dual_band.candidates import CandidateNetwork
        from prismd.training.dual_band.search import FAMILIES
        from prismd.training.dual_band.thresholds import set_thresholds
        from prismd.training.dual_band.trainer import train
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
