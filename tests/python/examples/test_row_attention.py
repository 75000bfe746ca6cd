"""examples/row_attention.py, against the same layer in plain PyTorch."""

import importlib
import re
from types import SimpleNamespace

import pytest

import warpfuse as wf
from support.backends import only_on

torch = pytest.importorskip("torch")
example = importlib.import_module("row_attention")

on_each_device = only_on("torch-cpu", "torch-cuda")


class PlainRowAttention(example.GatedRowAttention):
    def forward(self, msa, pair, mask):
        msa = self.msa_norm(msa)
        q, k, v, gate = (
            each.unflatten(-1, (example.HEADS, example.HEAD_CHANNELS))
            for each in (*self.to_qkv(msa).chunk(3, -1), self.to_gate(msa).sigmoid())
        )
        scores = torch.einsum("nihc,njhc->nijh", q, k) / example.HEAD_CHANNELS**0.5
        scores = scores + self.to_bias(self.pair_norm(pair))
        weights = scores.masked_fill(~mask[:, None, :, None], -1e9).softmax(2)
        return self.to_output((gate * torch.einsum("nijh,njhc->nihc", weights, v)).flatten(2))


def as_leaves(batch, dtype):
    msa, pair = (each.to(dtype, copy=True).requires_grad_() for each in (batch.msa, batch.pair))
    return batch._replace(msa=msa, pair=pair)


def gradients(layer, batch):
    leaves = {**dict(layer.named_parameters()), "msa": batch.msa, "pair": batch.pair}
    return {name: leaf.grad.double() for name, leaf in leaves.items()}


@on_each_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-3)])
def test_training_follows_the_plain_layer(backend, dtype, tolerance):
    """Each has its own optimizer, so any difference builds up over the steps."""
    torch.manual_seed(0)
    fused = example.GatedRowAttention().to(backend.device, dtype)
    plain = PlainRowAttention().to(backend.device, torch.float64)
    plain.load_state_dict(fused.state_dict())
    batches = [example.make_batch(5, 37, backend.device) for _ in range(12)]
    batches[3].mask[-1] = False  # a sequence that is all padding
    ours = [as_leaves(batch, dtype) for batch in batches]
    theirs = [as_leaves(batch, torch.float64) for batch in batches]

    losses = zip(example.train(fused, ours), example.train(plain, theirs), strict=True)
    for step, (loss, expected_loss) in enumerate(losses):
        assert loss == pytest.approx(expected_loss, rel=tolerance)
        found = gradients(fused, ours[step])
        for name, expected in gradients(plain, theirs[step]).items():
            assert (found[name] - expected).norm() < tolerance * expected.norm(), (step, name)


@on_each_device
@pytest.mark.parametrize("options", [[], ["--bfloat16"]], ids=["float32", "bfloat16"])
def test_the_loss_falls(backend, capsys, options):
    assert example.main(["--device", backend.device, *options]) == 0
    output = capsys.readouterr().out
    assert f"Training on {backend.device}," in output
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 4


@pytest.fixture
def cuda_is_off(monkeypatch):
    monkeypatch.setattr(wf, "cuda_available", lambda: False)
    monkeypatch.setattr(wf, "info", lambda: SimpleNamespace(cuda_off_reason="no driver"))


def test_the_default_says_why_it_is_on_the_cpu(cuda_is_off, capsys):
    assert example.main(["--steps=1", "--sequences=1", "--residues=1"]) == 0
    output = capsys.readouterr().out
    assert "Not on the GPU: CUDA is off: no driver" in output
    assert re.search(r"step +1  loss \d", output)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [("--device=cuda", "CUDA is off: no driver"), ("--residues=0", "positive whole number")],
    ids=["device", "size"],
)
def test_bad_options_are_refused(cuda_is_off, capsys, option, complaint):
    with pytest.raises(SystemExit):
        example.main([option])
    assert complaint in capsys.readouterr().err
