"""Generate text with a Hugging Face model whose decode steps run on warpfuse.

    python examples/generate.py "The capital of France is" "Once upon a time"
    python examples/generate.py --model distilbert/distilgpt2 --beams 4 "The meaning of life is"

The prompts form one batch, padded on the left. The model is downloaded at first use.
"""

import argparse
import sys
from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import warpfuse as wf
import warpfuse.compat.transformers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(name: str, prompts: Sequence[str], device: str, tokens: int, beams: int) -> list[str]:
    """Each prompt with its continuation."""
    warpfuse.compat.transformers.register()
    model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="warpfuse").to(device)

    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(list(prompts), padding=True, return_tensors="pt").to(device)
    sequences = model.generate(
        batch["input_ids"],
        attention_mask=batch["attention_mask"],
        max_new_tokens=tokens,
        num_beams=beams,
        do_sample=False,
        pad_token_id=tokenizer.pad_token_id,
    )
    return list(tokenizer.batch_decode(sequences, skip_special_tokens=True))


def main(arguments: Sequence[str] | None = None) -> int:
    has_gpu = wf.cuda_available() and torch.cuda.is_available()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("prompts", nargs="*", default=["The capital of France is", "Once upon a time"])
    add("--model", default=DEFAULT_MODEL, help="a name on the Hub, or a folder (%(default)s)")
    add("--device", choices=("cpu", "cuda"), default="cuda" if has_gpu else "cpu")
    add("--tokens", type=int, default=32, help="the most to add to a prompt (%(default)s)")
    add("--beams", type=int, default=1, help="1, the default, is greedy search")
    args = parser.parse_args(arguments)
    if args.device == "cuda" and not has_gpu:
        parser.error(f"--device cuda, but {wf.info().cuda_off_reason or 'PyTorch has no CUDA'}")
    if min(args.tokens, args.beams) < 1:
        parser.error("--tokens and --beams must be at least 1")
    if not all(args.prompts):
        parser.error("a prompt is empty")

    print(f"Generating with {args.model} on {args.device}.")
    try:
        texts = generate(args.model, args.prompts, args.device, args.tokens, args.beams)
    except OSError as error:
        parser.error(f"cannot load {args.model}: {error}")
    for text in texts:
        print(f"\n{text}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
