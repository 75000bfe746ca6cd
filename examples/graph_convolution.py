"""Train a two-layer graph convolutional network with warpfuse's sparse products, in PyTorch.

    python examples/graph_convolution.py                # a generated graph of communities
    python examples/graph_convolution.py cora.mtx.gz    # the edges of a Matrix Market file

The network (Kipf and Welling, 2017) sees the classes of a tenth of the nodes, and predicts the
others'. Features and classes are always generated: on a file's graph, a node's class is that of the
nearest of some random nodes. Features are a weak hint of the class, so good predictions need the
neighbours', which a network with no edges shows. Each edge's weight is learnt too.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from common.framework import Framework, choose_framework
from common.inputs import InputError, positive
from common.matrix_market import read_square
from scipy.sparse.csgraph import dijkstra
from torch import Tensor, nn

import warpfuse as wf

CLASSES, FEATURES, HIDDEN = 4, 16, 32
EDGES_FROM_A_NODE, SHARE_WITHIN_COMMUNITY = 5, 0.85
HINT = 1.0  # in standard deviations of the features' noise
KNOWN_SHARE = 0.1
LEARNING_RATE, WEIGHT_DECAY = 0.02, 5e-3
FEWEST_NODES, MOST_NODES = 20, 10_000_000


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, adjacency: wf.sparse.Matrix) -> None:
        super().__init__()
        self.adjacency = adjacency
        self.edge_gains = nn.Parameter(torch.zeros_like(adjacency.data))
        self.first = nn.Linear(FEATURES, HIDDEN)
        self.second = nn.Linear(HIDDEN, CLASSES)

    def forward(self, features: Tensor) -> Tensor:
        # New values on the same pattern: nothing is checked or planned again.
        A = self.adjacency.with_data(self.adjacency.data * self.edge_gains.exp())
        return A @ self.second(torch.relu(A @ self.first(features)))


class Task(NamedTuple):
    features: Tensor
    classes: Tensor
    known: Tensor  # whether training sees the node's class


def community_graph(rng: np.random.Generator, nodes: int) -> tuple[Any, Any]:
    """The edges, and each node's community."""
    sources = np.repeat(np.arange(nodes), EDGES_FROM_A_NODE)
    kin = rng.integers(nodes // CLASSES, size=len(sources)) * CLASSES + sources % CLASSES
    anyone = rng.integers(nodes, size=len(sources))
    targets = np.where(rng.random(len(sources)) < SHARE_WITHIN_COMMUNITY, kin, anyone)
    edges = scipy.sparse.coo_array((np.ones(len(sources)), (sources, targets)), (nodes, nodes))
    return edges, np.arange(nodes) % CLASSES


def regions(rng: np.random.Generator, edges: Any) -> Any:
    """Gives the nodes random classes, and then each that of the nearest of a few."""
    nodes = edges.shape[0]
    classes = rng.integers(CLASSES, size=nodes)
    centres = rng.choice(nodes, 4 * CLASSES, replace=False)
    classes[centres] = np.arange(len(centres)) % CLASSES
    *_, nearest = dijkstra(
        edges != 0, False, centres, return_predecessors=True, unweighted=True, min_only=True
    )
    return classes[np.where(nearest < 0, np.arange(nodes), nearest)]


def normalised(edges: Any) -> Any:
    """Undirected and with a loop at each node, each edge divided by √(its ends' degrees)."""
    links = edges != 0
    links = (links + links.T + scipy.sparse.eye_array(edges.shape[0], dtype=bool)).astype(float)
    scale = scipy.sparse.diags_array(links.sum(axis=1) ** -0.5)
    return (scale @ links @ scale).tocsr().astype(np.float32)


def make_task(rng: np.random.Generator, classes: Any, framework: Framework) -> Task:
    features = rng.standard_normal((len(classes), FEATURES), np.float32)
    features[np.arange(len(classes)), classes] += HINT
    known = rng.permutation(len(classes)) < KNOWN_SHARE * len(classes)
    return Task(*map(framework.upload, (features, classes, known)))


def make_network(edges: Any, task: Task) -> Network:
    torch.manual_seed(0)
    network = Network(wf.sparse.asmatrix(normalised(edges), like=task.features))
    network.to(task.features.device)
    return network


def train(network: nn.Module, task: Task, steps: int) -> Iterator[tuple[float, float]]:
    """Yields each step's loss, and its accuracy on the nodes that training does not see."""
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    for _ in range(steps):
        optimizer.zero_grad()
        scores = network(task.features)
        loss = nn.functional.cross_entropy(scores[task.known], task.classes[task.known])
        loss.backward()
        optimizer.step()
        yield loss.item(), (scores.argmax(1) == task.classes)[~task.known].float().mean().item()


def load_graph(rng: np.random.Generator, file: Path | None, nodes: int) -> tuple[Any, Any]:
    """The edges and the classes."""
    edges = read_square(file) if file else None
    nodes = nodes if edges is None else edges.shape[0]
    if not FEWEST_NODES <= nodes <= MOST_NODES:
        raise InputError(f"the graph has {nodes} nodes; expected {FEWEST_NODES} to {MOST_NODES}")
    return community_graph(rng, nodes) if edges is None else (edges, regions(rng, edges))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="each entry that is not 0 is an edge")
    add("--nodes", type=positive, default=2000, help="without FILE (default: %(default)s)")
    add("--steps", type=positive, default=60, help="default: %(default)s")
    add("--device", choices=("cpu", "cuda"), help="default: the best one present")
    arguments = parser.parse_args(argv)
    rng = np.random.default_rng(0)
    try:
        framework = choose_framework("torch", arguments.device)
        edges, classes = load_graph(rng, arguments.file, arguments.nodes)
    except InputError as error:
        print(f"graph_convolution: {error}", file=sys.stderr)
        return 1

    task = make_task(rng, classes, framework)
    network = make_network(edges, task)
    links = (network.adjacency.nnz - len(classes)) // 2
    print(f"Training on {framework.device}: {len(classes)} nodes, {links} edges.")
    if framework.why_not_cuda:
        print(f"Not on the GPU: {framework.why_not_cuda}")
    commonest = np.bincount(classes).max() / len(classes)
    print(f"Features and classes are generated. The commonest class has {commonest:.1%}.")
    for step, (loss, accuracy) in enumerate(train(network, task, arguments.steps), 1):
        if step in (1, arguments.steps) or step % 10 == 0:
            print(f"step {step:4}  loss {loss:.4f}  accuracy on unseen nodes {accuracy:.1%}")
    *_, (_, alone) = train(make_network(0 * edges, task), task, arguments.steps)
    print(f"With no edges, the same network reaches {alone:.1%}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
