"""Hugging Face models for tests, and proof that warpfuse ran their attention."""

import contextlib
import functools
from unittest import mock

import pytest

import warpfuse as wf

PATIENCE_SECONDS = 5
NEEDED_FILES = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]


def pretrained(name):
    """The folder of a real model, which is downloaded once. Skips where it cannot be had."""
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(hub.try_to_load_from_cache(name, "model.safetensors"), str):
        if reason := _why_unreachable(hub, name):
            pytest.skip(f"{name} cannot be downloaded: {reason}")
        return hub.snapshot_download(name, allow_patterns=NEEDED_FILES)
    return hub.snapshot_download(name, allow_patterns=NEEDED_FILES, local_files_only=True)


@functools.cache
def _why_unreachable(hub, name):
    """One short request: a download would retry for a long time."""
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"), timeout=PATIENCE_SECONDS)
    except Exception as error:  # the types depend on the HTTP library that the client uses
        return type(error).__name__
    return None


def random_model(kind, **settings):
    """A small causal model of two layers. Its weights are large, so attention is far from even."""
    import torch
    import transformers

    sizes = {"vocab_size": 97, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(
        kind, **sizes | heads | tokens | {"initializer_range": 0.2} | settings
    )
    torch.manual_seed(0)
    plainest = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_config(config, **plainest).eval()


@contextlib.contextmanager
def decode_calls():
    """Gives the list of calls to `decode_attention`, which still does the work."""
    with mock.patch.object(wf, "decode_attention", wraps=wf.decode_attention) as spy:
        yield spy.call_args_list
