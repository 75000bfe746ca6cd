"""Trains the network that corrects the planner's estimates, and rewrites the file of its weights.

    python fit_correction.py libmatmul_estimates.so times

Estimates should be near the times, but above all the least estimate should be a quick plan's.
"""

import subprocess
import sys

import numpy as np
import torch
from times import COSTS, Floats, Times, read_figures
from torch import Tensor, nn

WEIGHTS = COSTS / "correction_weights.cpp"

# As in correction.hpp.
KINDS, FIRST_WIDTH, SECOND_WIDTH, UNIT, LARGEST = 6, 48, 24, 1024, 1.0

STEPS, PROBLEMS_OF_STEP, RATE, DECAY = 30_000, 256, 1e-2, 0.08
RARE = 0.001  # the share of plans that lie outside a feature's range, on each side
LEAST_SPREAD = 0.3  # or a rare flag would count as a huge number
OUTLIER = 0.05  # larger errors count in proportion, not squared
CHOICE_WEIGHT = 0.1
CHOICE_BLUR = 0.1  # estimates this close together share the choice
# A user forgives a gain that we miss sooner than a loss to the call that they make today.
LIBRARY_LOSS_WEIGHT = 25.0
LIBRARY_BLUR = 0.04  # their call may be this much quicker than ours, or slower
# One cliff does more harm than many small losses.
CLIFF, CLIFF_WEIGHT = 0.1, 3.0


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.lowest, self.highest = torch.tensor(
            np.quantile(features, [RARE, 1 - RARE], axis=0), dtype=features.dtype
        )
        self.mean, self.spread = features.mean(0), features.std(0).clamp(min=LEAST_SPREAD)
        self.first = nn.Linear(features.shape[1], FIRST_WIDTH, bias=False)
        self.first_biases = nn.Parameter(0.1 * torch.randn(KINDS, FIRST_WIDTH))
        self.second = nn.Linear(FIRST_WIDTH, SECOND_WIDTH)
        self.last = nn.Linear(SECOND_WIDTH, KINDS)
        self.last.weight.data *= 0.01

    def forward(self, kinds: Tensor, microseconds: Tensor, features: Tensor) -> Tensor:
        """The logarithms of plans' corrected estimates, from their parts."""
        used = microseconds > 0
        kinds = kinds[used]
        inputs = (features[used].clamp(self.lowest, self.highest) - self.mean) / self.spread
        hidden = self.second((self.first(inputs) + self.first_biases[kinds]).relu()).relu()
        corrections = self.last(hidden).gather(1, kinds[:, None])[:, 0]
        corrections = corrections.clamp(-LARGEST, LARGEST)
        factors = torch.zeros_like(microseconds).masked_scatter(used, corrections.exp())
        return (microseconds * factors).sum(1).log()

    def fields(self) -> dict[str, Tensor]:
        """Of a CorrectionWeights, which takes the features as they are."""
        first = self.first.weight / self.spread
        return {
            "lowest": self.lowest,
            "highest": self.highest,
            "first": first.T,
            "first_biases": self.first_biases - first @ self.mean,
            "second": self.second.weight.T,
            "second_biases": self.second.bias,
            "last": self.last.weight,
            "last_biases": self.last.bias,
        }


def harm_of_choosing(times: Times) -> Floats:
    library_loss = LIBRARY_BLUR * np.logaddexp(0, times.library_loss / LIBRARY_BLUR - 1)
    cliff = np.maximum(times.regret - CLIFF, 0)
    return np.asarray(times.regret + LIBRARY_LOSS_WEIGHT * library_loss + CLIFF_WEIGHT * cliff)


def rows_by_problem(times: Times) -> Tensor:
    """Of the fitted problems, padded with -1."""
    rows = np.arange(len(times.problem))
    places = rows - times.starts[times.problem]
    table = np.full((len(times.starts), places.max() + 1), -1)
    table[times.problem, places] = rows
    return torch.tensor(table[times.fitted[times.starts]])


def train(times: Times, kinds: Tensor, microseconds: Tensor, features: Tensor) -> Network:
    measured, regret, harm, weight = (
        torch.tensor(each).float()
        for each in (times.measured, times.regret, harm_of_choosing(times), times.weight)
    )
    table = rows_by_problem(times)
    network = Network(features[microseconds > 0])
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS, pct_start=0.1)
    for step in range(STEPS):
        padded = table[torch.randint(len(table), (PROBLEMS_OF_STEP,))]
        rows = padded[padded >= 0]
        corrected = network(kinds[rows], microseconds[rows], features[rows])
        error = ((corrected - measured[rows]) ** 2 + OUTLIER**2).sqrt()
        loss = (weight[rows] * error / (1 + 2 * regret[rows])).mean()
        # Choices mean little until the estimates are roughly right.
        if step >= STEPS // 3:
            grid = torch.full(padded.shape, torch.inf).masked_scatter(padded >= 0, corrected)
            shares = (-grid / CHOICE_BLUR).softmax(1)
            loss += CHOICE_WEIGHT * (shares * weight[padded] * harm[padded]).sum(1).mean()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    network.requires_grad_(False)
    return network


def write_weights(network: Network) -> None:
    def numbers(values: Tensor) -> str:
        return ", ".join(map(str, (values * UNIT).round().int().flatten().tolist()))

    fields = "".join(f".{name} = {{{numbers(each)}}},\n" for name, each in network.fields().items())
    text = WEIGHTS.read_text()
    start, end = text.index(".lowest"), text.rindex("};")
    WEIGHTS.write_text(text[:start] + fields + text[end:])
    subprocess.run(["clang-format", "-i", WEIGHTS], check=True)


def main(library: str, path: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the layers are too small to share
    times = Times(library, path)
    parts = times.parts(read_figures())
    kinds, microseconds, features = (
        torch.from_numpy(parts[name].copy()) for name in ("kind", "microseconds", "features")
    )
    network = train(times, kinds, microseconds.float(), features)
    write_weights(network)
    times.report(network(kinds, microseconds.float(), features).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
