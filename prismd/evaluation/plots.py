"""Precision-recall and ROC curves, as pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prismd.evaluation.comparison import MethodResult

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = "#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
DASHES = "-", "--", ":"


def precision_recall(outcomes: Sequence[MethodResult], title: str, path: Path) -> None:
    figure, axes = _blank(title, "Recall", "Precision")
    for place, each in enumerate(outcomes):
        recall, precision = each.curve.recall, each.curve.precision
        label = f"{each.figures.method}  {each.figures.ap:.3f}"
        axes.step(np.r_[0, recall], np.r_[precision[0], precision], label=label, **_style(place))
    axes.set_xlim(0, 1)
    _save(figure, "AP", path)


def roc(outcomes: Sequence[MethodResult], title: str, path: Path) -> None:
    """On a logarithmic axis, whose left edge stands for no false alarm at all."""
    figure, axes = _blank(title, "False-alarm rate, per pixel of background", "Recall")
    edge = 0.5 / outcomes[0].curve.false[-1]
    for place, each in enumerate(outcomes):
        rates, recall = each.curve.roc
        # Tied scores make a straight piece, which a logarithmic axis has to bend.
        extra = np.setdiff1d(np.geomspace(edge, 1, 200), rates)
        at = np.searchsorted(rates, extra)
        recall = np.insert(recall, at, np.interp(extra, rates, recall))
        rates = np.insert(rates, at, extra)
        label = f"{each.figures.method}  {each.figures.auc:.4f}"
        axes.semilogx(rates.clip(edge), recall, label=label, **_style(place))
    axes.set_xlim(edge, 1)
    _save(figure, "AUC", path)


def _blank(title: str, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure((8, 5), dpi=120, layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up, ylim=(-0.02, 1.02))
    axes.set_title(title, parse_math=False)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _style(place: int) -> dict[str, Any]:
    dash, colour = divmod(place, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[dash % len(DASHES)], "zorder": 99 - place}


def _save(figure: Figure, measure: str, path: Path) -> None:
    figure.legend(loc="outside right center", title=measure, frameon=False)
    figure.savefig(path)
