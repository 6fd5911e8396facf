"""Spectral-NN: two hidden layers of 128 and 64 with PMish, on single spectra."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from prismd.progress import progress
from prismd.training.spectral_nn.examples import Examples

LEARNING_RATE = 2e-4
BATCH, STEPS_AN_EPOCH = 256, 16


class PMish(nn.Module):
    """z · tanh(softplus(βz) / β), with β learnt."""

    def __init__(self) -> None:
        super().__init__()
        self.beta = nn.Parameter(torch.ones(()))

    def forward(self, z: Tensor) -> Tensor:
        """ONNX Runtime's own softplus is several times slower than this."""
        return z * torch.tanh(torch.log(1 + torch.exp((self.beta * z).clip(-60, 60))) / self.beta)


class Perceptron(nn.Module):
    """From (bands, pixels) to probabilities and log-odds, by way of the examples' fixed axes."""

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        self.axes, self.centre = torch.tensor(examples.axes.T), torch.tensor(examples.centre)
        hidden = nn.Linear(len(self.axes), 128), PMish(), nn.Linear(128, 64), PMish()
        self.layers = nn.Sequential(*hidden, nn.Linear(64, 1), nn.Flatten(0))

    def forward(self, spectra: Tensor) -> tuple[Tensor, Tensor]:
        log_odds = self.layers((self.axes @ spectra).T - self.centre)
        return log_odds.sigmoid(), log_odds


def train(examples: Examples, epochs: int, seed: int) -> Perceptron:
    """By Adam, on a cross-entropy that weighs both classes alike."""
    torch.manual_seed(seed)
    network, targets = Perceptron(examples), len(examples.targets)
    rows = np.concatenate([examples.targets, examples.decoys, examples.ground])
    inputs = torch.tensor(rows - examples.centre)
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor((len(inputs) - targets) / targets))
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    batches = torch.randint(len(inputs), (epochs * STEPS_AN_EPOCH, BATCH))
    with threadpool_limits(1, "openmp"):  # on steps so small, threads only wait for each other
        for batch in progress("training", len(batches), "step", batches):
            optimiser.zero_grad()
            loss(network.layers(inputs[batch]), (batch < targets).float()).backward()
            optimiser.step()
    return network.requires_grad_(False)
