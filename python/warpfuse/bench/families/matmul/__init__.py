"""The Matmul family's sizes. The modules here describe, draw and spell the products."""

from collections.abc import Mapping

from warpfuse.bench.case import (
    CUPY,
    DTYPES,
    NUMPY,
    TORCH,
    Case,
    Family,
    Group,
    Spellings,
    everywhere,
)
from warpfuse.bench.families.matmul.cases import MATMUL, MATMUL_AND_EINSUM, forward, with_backward
from warpfuse.bench.families.matmul.product import Operand, Product, permuted, row_major, transposed
from warpfuse.bench.families.matmul.sweep import random_product
from warpfuse.bench.sizes import ladder, series, size_text, sizes_group

METHOD = """\
- **Matmul.** Sizes are M x K x N. The floor is the larger of the time for the bytes and for the
  operations, at the best rate that any library sustained on a large square product in that
  precision; a shorter product can pass it. No contender may use TF32. **Route** is
  `matmul_plan`'s. The second operand of the skinny, 50257-wide and transposed cases is stored
  [N,K], and the first of the deep one [K,M]. Permuted operands are views of [64,128,16,64], and
  channels-last ones of [384,384,128], the second transposed. CuPy takes part where there is no
  PyTorch. Its matmul cannot be captured in a graph, so it is timed over eager calls, in cases long
  enough for the host to keep ahead. Large products make a GPU lower its clock, so a headline time
  is the median of four rounds, in which the contenders take turns forwards and backwards.
- **Matmul's sweep** is 200 seeded random products, against `torch.matmul`. Sizes are log-uniform
  from 1 to 4096, and half are made round. A product has up to three batch axes, which either
  operand may broadcast. Each operand is a matrix or a vector, and row-major, transposed, permuted,
  sliced or off alignment. Three products in four are in bf16, f16 or f32, and the rest in f64, c64
  or c128. One that would take an H100 over about a millisecond is drawn again. fwd+bwd gives the
  product and both gradients, through autograd on both sides. A sweep has shorter graphs, fewer
  replays and up to 32 input sets. The sweep guided changes to the kernels, so another draw has a
  lower worst case."""

SWEEP_SEED, SWEEP_PRODUCTS = 0, 200
CEILING_SIZES = {"cuda": 8192, "cpu": 2048}
SMALL_SIZES = [(size,) * 3 for size in (2, 3, 4, 5, 7, 8, 11, 13, 16)] + [(6, 15, 10)]
CACHED_BATCH_BYTES = 2**20
UNCACHED_BATCH_BYTES = 2**25  # each array stays under the size that glibc maps afresh


def plain(m: int, k: int, n: int, dtype: str, *batch: int) -> Product:
    return Product(row_major(*batch, m, k), row_major(*batch, k, n), dtype)


def with_weights(m: int, k: int, n: int, dtype: str) -> Product:
    """As a linear layer stores them."""
    return Product(row_major(m, k), transposed(k, n), dtype)


def labelled(label: str, product: Product, peers: Mapping[str, Spellings]) -> Case:
    batches = dict.fromkeys(str(list(each.shape[:-2])) for each in (product.a, product.b))
    batch = ["x".join(batches), "of"] if product.batch else []
    words = [label, product.dtype, *batch, f"{product.m}x{product.k}x{product.n}"]
    return forward(" ".join(words), product, peers)


def headline(half: str) -> list[tuple[str, Product]]:
    heads, channels = (64, 128, 16, 64), (384, 384, 128)
    return [
        ("square", plain(4096, 4096, 4096, half)),
        ("square", plain(1024, 1024, 1024, half)),
        ("unaligned", plain(4095, 4097, 4099, half)),
        ("unaligned", with_weights(4096, 768, 50257, half)),
        ("skinny", with_weights(1, 4096, 14336, half)),
        ("skinny", with_weights(16, 4096, 4096, half)),
        ("deep", Product(transposed(128, 147456), row_major(147456, 128), half)),
        ("tiny", plain(4, 4, 4, "f32", 2**20)),
        ("small", plain(16, 16, 16, half, 65536)),
        ("small", plain(49, 32, 49, half, 16384)),
        (
            "permuted heads",
            Product(permuted(heads, (0, 2, 1, 3)), permuted(heads, (0, 2, 3, 1)), half),
        ),
        ("broadcast", Product(row_major(64, 8, 64, 512), row_major(1, 8, 512, 512), half)),
        (
            "channels-last",
            Product(permuted(channels, (2, 0, 1)), permuted(channels, (2, 1, 0)), half),
        ),
    ]


def _headline_group() -> Group:
    peers = {TORCH: MATMUL_AND_EINSUM, CUPY: MATMUL}
    cases = [labelled(label, product, peers) for label, product in headline("bf16")]
    in_f16 = [labelled(label, product, peers) for label, product in headline("f16")]
    quick = [in_f16[i] for i in (2, 7, 12)]  # CuPy makes no bf16
    return Group("headline", "cuda", cases, quick, rounds=4)


def sweep_groups(products: Mapping[int, Product], device: str) -> list[Group]:
    def text(operand: Operand) -> str:
        return f"{list(operand.shape)} {operand.layout}".removesuffix(" row-major")

    named = {f"#{i} {p.dtype} {text(p.a)} @ {text(p.b)}": p for i, p in products.items()}
    passes = {
        "fwd": [forward(f"{name} fwd", each, {TORCH: MATMUL}) for name, each in named.items()],
        "fwd+bwd": [with_backward(f"{name} fwd+bwd", each) for name, each in named.items()],
    }
    return [
        Group(f"sweep {name}", device, cases, sweep=True, framework=TORCH)
        for name, cases in passes.items()
    ]


def _large_group() -> Group:
    cases = [
        labelled(label, product, {NUMPY: MATMUL})
        for dtype in ("f32", "f64", "c64", "c128")
        for label, product in (
            ("square", plain(512, 512, 512, dtype)),
            ("square", plain(2048, 2048, 2048, dtype)),
            ("unaligned", plain(1023, 1025, 1027, dtype)),
            ("transposed", with_weights(256, 4096, 1024, dtype)),
            ("batched", plain(256, 256, 256, dtype, 32)),
        )
    ]
    return Group("large", "cpu", cases, [cases[2]])


def _small_group(where: str, total_bytes: int, *, cached: bool) -> Group:
    def case(sizes: tuple[int, ...], dtype: str) -> Case:
        m, k, n = sizes
        count = total_bytes // ((m * k + k * n + m * n) * DTYPES[dtype].size)
        peers = dict.fromkeys((NUMPY, TORCH), MATMUL_AND_EINSUM)
        return labelled("small", plain(m, k, n, dtype, count), peers)

    cases = [case(sizes, dtype) for dtype in ("f32", "f64") for sizes in SMALL_SIZES]
    quick = [case((size,) * 3, "f32") for size in (3, 16) if cached]
    return Group(f"small {where}", "cpu", cases, quick, cached=cached)


def _sizes(device: str, dtype: str, largest: int, elements: int, largest_batched: int) -> Group:
    peers = everywhere(MATMUL)

    def square(n: int) -> Case:
        return labelled("square", plain(n, n, n, dtype), peers)

    def batched(n: int) -> Case:
        return labelled("batched", plain(n, n, n, dtype, round(elements / n**2)), peers)

    def linear(m: int) -> Case:
        return labelled("linear", with_weights(m, largest, largest, dtype), peers)

    batches = f"batched {dtype} NxNxN, arrays of {size_text(elements)}"
    return sizes_group(
        device,
        series(f"square {dtype} NxNxN", "N", ladder(16, largest + 1, steps=4), square),
        series(batches, "N", ladder(2, largest_batched + 1, steps=4), batched),
        series(f"linear {dtype} Mx{largest}x{largest}", "M", ladder(1, largest // 4 + 1), linear),
    )


def _host_case() -> Case:
    by_torch: Spellings = {**MATMUL, "a @ b": lambda torch, a, b: a @ b}
    return labelled("square", plain(64, 64, 64, "bf16"), {TORCH: by_torch})


def arithmetic_case(device: str, dtype: str, quick: bool) -> Case:
    size = CEILING_SIZES[device] // (2 if quick else 1)
    peers = everywhere(MATMUL)
    return labelled("square", plain(size, size, size, dtype), peers)


FAMILY = Family(
    [
        _headline_group(),
        *sweep_groups({i: random_product(SWEEP_SEED, i) for i in range(SWEEP_PRODUCTS)}, "cuda"),
        _large_group(),
        _small_group("in cache", CACHED_BATCH_BYTES, cached=True),
        _small_group("out of cache", UNCACHED_BATCH_BYTES, cached=False),
        _sizes("cuda", "bf16", 4096, 2**24, 512),
        _sizes("cpu", "f32", 512, 2**17, 64),
    ],
    _host_case(),
    unusual_peers=[CUPY],
    arithmetic_case=arithmetic_case,
    torch_on_gpu="PyTorch on cuBLAS",
    method=METHOD,
)
