"""examples/graph_convolution.py, against the same network with a dense matrix."""

import importlib
import re

import numpy as np
import pytest

from support.backends import on_torch

torch = pytest.importorskip("torch")
pytest.importorskip("scipy")
example = importlib.import_module("graph_convolution")


class DenseNetwork(example.Network):
    def __init__(self, adjacency, entries):
        super().__init__(adjacency)
        self.places = tuple(
            torch.tensor(x, device=adjacency.data.device).long() for x in entries.coords
        )

    def forward(self, features):
        values = self.adjacency.data * self.edge_gains.exp()
        dense = values.new_zeros(self.adjacency.shape).index_put(self.places, values)
        return dense @ self.second(torch.relu(dense @ self.first(features)))


def test_the_normalised_matrix(rng):
    edges, _ = example.community_graph(rng, 41)
    links = (edges.toarray() + edges.toarray().T + np.eye(41)) > 0
    degrees = links.sum(1)
    expected = links / np.sqrt(np.outer(degrees, degrees))
    np.testing.assert_allclose(example.normalised(edges).toarray(), expected, rtol=1e-6)


@on_torch
def test_training_follows_the_dense_network(backend, rng):
    """Each has its own optimizer, so any difference builds up over the steps."""
    edges, classes = example.community_graph(rng, 101)
    task = example.make_task(rng, classes, example.choose_framework("torch", backend.device))
    ours = example.make_network(edges, task).double()
    ours.adjacency = ours.adjacency.with_data(ours.adjacency.data.double())
    dense = DenseNetwork(ours.adjacency, example.normalised(edges).tocoo())
    dense.to(backend.device, torch.float64).load_state_dict(ours.state_dict())
    task = task._replace(features=task.features.double())

    steps = zip(*(example.train(network, task, 10) for network in (ours, dense)), strict=True)
    for found, expected in steps:
        assert found == pytest.approx(expected, rel=1e-9)
    assert ours.edge_gains.abs().max() > 0.1
    torch.testing.assert_close(ours.state_dict(), dense.state_dict())


def accuracies(output):
    """With the graph, and without."""
    assert "Features and classes are generated" in output
    return map(float, re.findall(r"([\d.]+)%", output)[-2:])


@on_torch
def test_the_edges_help_on_a_graph_of_communities(backend, capsys):
    assert example.main(["--device", backend.device, "--steps=30"]) == 0
    with_edges, without = accuracies(capsys.readouterr().out)
    assert without < 60 < 95 < with_edges


@on_torch
def test_the_edges_help_on_cora_s_graph(backend, capsys, test_data):
    assert example.main([str(test_data / "matrices/cora.mtx.gz"), "--device", backend.device]) == 0
    output = capsys.readouterr().out
    assert f"Training on {backend.device}: 2708 nodes, 5278 edges." in output
    with_edges, without = accuracies(output)
    assert with_edges > without + 10


@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [("30 40", "square"), ("3 3", "has 3 nodes"), (f"{10**12} {10**12}", "expected 20 to")],
    ids=["not-square", "tiny", "vast"],
)
def test_a_bad_graph(capsys, tmp_path, sizes, complaint):
    path = tmp_path / "graph.mtx"
    path.write_text(f"%%MatrixMarket matrix coordinate pattern general\n{sizes} 1\n1 2\n")
    assert example.main([str(path), "--device=cpu"]) == 1
    assert complaint in capsys.readouterr().err
