"""attn_implementation="warpfuse", against transformers' own implementations."""

import copy
import importlib
import math

import pytest

from support.backends import on_torch
from support.language_models import decode_calls, pretrained, random_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
importlib.import_module("warpfuse.compat.transformers").register()

pytestmark = pytest.mark.filterwarnings("error:.*decodes on SDPA")

PROMPTS = ["The capital of France is", "Hello", "In a hole in the ground there lived a small"]
LAYERS, PREFILL, STEPS, STATIC_SLOTS = 2, 19, 4, 40
PADDING = [0, 5, 18]
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 7},
    "gemma2": {"sliding_window": 21, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    "gpt_oss": {"sliding_window": 7, "num_local_experts": 2, "num_experts_per_tok": 2},
}
BEYOND_SDPA = ("gemma2", "gpt_oss")


@pytest.fixture(
    scope="module", params=["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def real(request):
    folder = pretrained(request.param)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="warpfuse", dtype=torch.float32
    )
    return model, tokenizer(PROMPTS, padding=True, return_tensors="pt")


@pytest.mark.parametrize(
    "search",
    [{}, {"num_beams": 3}, {"cache_implementation": "static"}],
    ids=["greedy", "beams", "static cache"],
)
def test_a_real_model_gives_the_stock_tokens(real, search):
    model, batch = real
    assert not batch["attention_mask"][:, 0].all()
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    with decode_calls() as calls:
        ours = model.generate(**batch, **options, **search)
        model.set_attn_implementation("sdpa")
        stock = model.generate(**batch, **options, **search)
        model.set_attn_implementation("warpfuse")
    assert ours.tolist() == stock.tolist()
    assert len(calls) == 11 * model.config.num_hidden_layers


@torch.no_grad()
def logits(model, implementation, *, static=False, padded=True, step=None):
    """Of a prefill and some decode steps over fixed tokens, in float64, less the padding's."""
    model.set_attn_implementation(implementation)
    drawn = torch.Generator().manual_seed(0)
    tokens = torch.randint(2, 97, (len(PADDING), PREFILL + STEPS), generator=drawn)
    real = torch.arange(PREFILL + STEPS) >= torch.tensor(PADDING)[:, None] * padded
    tokens, real = tokens.to(model.device), real.to(model.device)
    cache = transformers.DynamicCache(config=model.config)
    if static:
        cache = transformers.StaticCache(config=model.config, max_cache_len=STATIC_SLOTS)
    parts = [model(tokens[:, :PREFILL], attention_mask=real[:, :PREFILL], past_key_values=cache)]
    for end in range(PREFILL + 1, PREFILL + STEPS + 1):
        inputs = {"attention_mask": real[:, :end], "past_key_values": cache}
        parts.append((step or model)(tokens[:, end - 1 : end], **inputs))
    return torch.cat([part.logits for part in parts], 1)[real].double().cpu()


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@on_torch
@pytest.mark.parametrize("padded", [False, True], ids=["even", "padded"])
@pytest.mark.parametrize("static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_random_model_gives_the_stock_logits(backend, kind, static, padded):
    model = random_model(kind, **ARCHITECTURES[kind])
    stock = logits(model, "eager", padded=padded)
    with decode_calls() as calls:
        ours = logits(model.to(backend.device), "warpfuse", static=static, padded=padded)
    assert error(ours, stock) < 1e-4
    assert len(calls) == LAYERS * (STEPS + (kind in BEYOND_SDPA))


@on_torch
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_logits_are_as_accurate_as_the_stock_ones(backend, dtype):
    model = random_model("llama").to(dtype)
    exact = logits(copy.deepcopy(model).double(), "sdpa")
    model.to(backend.device)
    with decode_calls() as calls:
        ours, stock = (logits(model, each) for each in ("warpfuse", "eager"))
    assert error(ours, exact) < 1.5 * error(stock, exact)
    assert len(calls) == LAYERS * STEPS


@on_torch
def test_autocast(backend):
    model = random_model("llama").to(backend.device)
    exact = logits(model, "eager")
    with torch.autocast(backend.device, torch.bfloat16), decode_calls() as calls:
        ours, stock = (logits(model, each) for each in ("warpfuse", "eager"))
    assert error(ours, exact) < 1.5 * error(stock, exact)
    assert len(calls) == LAYERS * STEPS


def test_a_static_cache_is_read_in_place_and_only_as_far_as_it_is_filled():
    with decode_calls() as calls:
        logits(random_model("llama"), "warpfuse", static=True)
    first, *_, last = calls[::LAYERS]
    assert first.args[1].shape == (len(PADDING), 2, STATIC_SLOTS, 32)
    for cache in (1, 2):
        assert first.args[cache].data_ptr() == last.args[cache].data_ptr()
    assert first.kwargs["lengths"].tolist() == [PREFILL + 1] * len(PADDING)


@on_torch
def test_a_step_compiles_to_one_graph(backend):
    model, graphs = random_model("llama").to(backend.device), []

    def record(graph, _inputs):
        graphs.append(graph)
        return graph

    step = torch.compile(model.forward, backend=record, fullgraph=True, dynamic=True)
    assert error(logits(model, "warpfuse", static=True, step=step), logits(model, "eager")) < 1e-4
    assert all("warpfuse.decode_attention" in graph.code for graph in graphs)
    assert graphs


@on_torch
@torch.no_grad()
def test_an_encoder_and_decoder_with_position_bias(backend):
    config = transformers.T5Config(vocab_size=97, d_model=32, d_kv=16, d_ff=32, num_layers=LAYERS)
    config.decoder_start_token_id = 0
    tokens = torch.tensor([[5, 6, 7, 8, 9], [10, 11, 12, 0, 0]], device=backend.device)
    options = {"max_new_tokens": STEPS, "output_logits": True, "return_dict_in_generate": True}

    def generated_logits(implementation):
        torch.manual_seed(0)
        model = transformers.AutoModelForSeq2SeqLM.from_config(
            copy.deepcopy(config), attn_implementation=implementation
        )
        model.eval().to(backend.device)
        return torch.stack(model.generate(tokens, attention_mask=tokens != 0, **options).logits)

    with decode_calls() as calls:
        assert error(generated_logits("warpfuse"), generated_logits("eager")) < 1e-4
    assert len(calls) == 2 * LAYERS * STEPS


def attend(*arguments, **options):
    attention = transformers.AttentionInterface()["warpfuse"]
    return attention(torch.nn.Module(), *arguments, **options)[0]


def operands(tokens, size=16, value_size=16, device="cpu", **options):
    torch.manual_seed(0)
    shapes = [(2, 3, tokens, size), (2, 3, 21, size), (2, 3, 21, value_size)]
    return [torch.randn(shape, **options).to(device) for shape in shapes]


@on_torch
@pytest.mark.parametrize("tokens", [1, 18])
@pytest.mark.parametrize("additive", [False, True], ids=["boolean", "additive"])
@pytest.mark.parametrize("leading", [None, (), (1, 1), (2, 1), (2, 3)], ids=str)
def test_any_mask_is_followed_even_if_it_is_not_causal(backend, leading, additive, tokens):
    q, k, v = operands(tokens, device=backend.device)
    keep = (torch.rand(*leading or (), tokens, 21) < 0.7).to(backend.device) | (leading is None)
    hidden = torch.where(keep, 0, -math.inf)
    bias = torch.randn(1, 3, tokens, 21).to(backend.device)
    mask = None if leading is None else hidden if additive else keep
    options = {"scaling": 0.5, "softcap": 3.0, "position_bias": bias, "is_causal": False}
    scores = 3 * (q.double() @ k.double().mT * 0.5 / 3).tanh() + bias + hidden
    expected = (scores.softmax(-1) @ v.double()).transpose(1, 2)
    assert error(attend(q, k, v, mask, **options), expected) < 1e-5


OBSTACLES = {
    "no gradient": ({"requires_grad": True}, {}),
    "no dropout": ({}, {"dropout": 0.5}),
    "torch.float64": ({"dtype": torch.float64}, {}),
    "not 16 and 8": ({"value_size": 8}, {}),
    "not 264 and 264": ({"size": 264, "value_size": 264}, {}),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_the_operator_lacks_runs_on_sdpa_with_a_warning(reason):
    made, options = OBSTACLES[reason]
    with pytest.warns(UserWarning, match=f"decodes on SDPA.*{reason}"):
        found = attend(*operands(1, **made), None, **options)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *operands(1, **made), dropout_p=options.get("dropout", 0.0)
    )
    assert torch.equal(found, expected.transpose(1, 2))
    assert found.requires_grad == expected.requires_grad


@pytest.mark.parametrize("reason", OBSTACLES)
@pytest.mark.parametrize(
    ("lacked", "extra"), [("softcap", {"softcap": 1.0}), ("sinks", {"s_aux": torch.zeros(3)})]
)
def test_what_both_lack_is_refused(reason, lacked, extra):
    made, options = OBSTACLES[reason]
    with pytest.raises(NotImplementedError, match=f"{reason}.*SDPA has no {lacked}"):
        attend(*operands(4, **made), None, **options, **extra)


def test_training_gives_the_stock_gradients():
    model, tokens, gradients = random_model("llama").train(), torch.arange(2, 12)[None], []
    for implementation in ("warpfuse", "eager"):
        model.set_attn_implementation(implementation)
        gradients.append(torch.autograd.grad(model(tokens, labels=tokens).loss, model.parameters()))
    assert max(map(error, *gradients)) < 1e-4


@pytest.mark.parametrize("name", ["indices", "block_indices"])
def test_sparse_attention_is_refused(name):
    with pytest.raises(NotImplementedError, match=f"no sparse attention .{name}"):
        attend(*operands(1), None, **{name: torch.zeros(2, 1, 4, dtype=torch.int32)})


def test_a_model_with_attention_of_its_own_is_refused():
    """It would otherwise run, and see future tokens."""
    config = transformers.BloomConfig(vocab_size=97, hidden_size=16, n_layer=1, n_head=2)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="warpfuse")
    with pytest.raises(NotImplementedError, match="bloom models do not use"):
        model(torch.arange(5)[None])
