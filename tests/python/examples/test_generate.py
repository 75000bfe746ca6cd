"""examples/generate.py, against transformers' own attention."""

import importlib

import pytest

import warpfuse as wf
from support.backends import on_torch
from support.language_models import decode_calls, pretrained, random_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
example = importlib.import_module("generate")


@on_torch
@pytest.mark.parametrize("beams", [1, 2])
def test_a_padded_batch_continues_as_each_prompt_does_alone(backend, beams, tmp_path, capsys):
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(97)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0")
    model, prompts = random_model("llama"), ["w5 w6 w7 w8", "w9"]
    for each in (tokenizer, model):
        each.save_pretrained(tmp_path)

    options = [f"--model={tmp_path}", f"--device={backend.device}", f"--beams={beams}"]
    with decode_calls() as calls:
        assert example.main([*options, "--tokens=5", *prompts]) == 0
    assert [call.args[0].device.type for call in calls] == [backend.device] * 2 * 4
    texts = capsys.readouterr().out.strip().split("\n\n")[1:]
    for text, prompt in zip(texts, prompts, strict=True):
        tokens = torch.tensor([tokenizer.encode(prompt)])
        (stock,) = model.generate(tokens, max_new_tokens=5, num_beams=beams)
        assert text == tokenizer.decode(stock, skip_special_tokens=True)


def test_the_default_model_knows_a_capital(capsys):
    assert example.main(["--model", pretrained(example.DEFAULT_MODEL), "--tokens=3"]) == 0
    assert "The capital of France is Paris" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--device=cuda", "--device cuda, but"),
        ("--beams=0", "at least 1"),
        ("", "a prompt is empty"),
        ("--model=/no/such/folder", "cannot load /no/such/folder"),
    ],
)
def test_bad_options_are_refused(monkeypatch, capsys, option, complaint):
    monkeypatch.setattr(wf, "cuda_available", lambda: False)
    with pytest.raises(SystemExit):
        example.main([option])
    assert complaint in capsys.readouterr().err
