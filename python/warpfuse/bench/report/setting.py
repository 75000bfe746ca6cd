"""Says where, when and with what the runs were made."""

from collections.abc import Sequence

from warpfuse.bench import wording
from warpfuse.bench.results import Run


def setting_of(run: Run) -> str:
    facts = {
        "Command": _command(run),
        "Hardware": _hardware(run),
        "Card": run.machine.gpu.uuid if run.machine.gpu else None,
        "Software": _software([run]),
        "Build": _build(run),
        "Peers": ", ".join(run.peers) or "none",
    }
    return "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact)


def machines(runs: Sequence[Run]) -> str:
    lines = []
    for hardware in dict.fromkeys(map(_hardware, runs)):
        on_it = [run for run in runs if _hardware(run) == hardware]
        lines.append(f"- {hardware}. With {_software(on_it)}.")
        lines += (f"  - {command}" for command in dict.fromkeys(map(_command, on_it)))
    return "\n".join(lines)


def provenance(runs: Sequence[Run]) -> str:
    """Whether the figures are from one card and one build, as far as the runs tell."""
    on_gpu, on_cpu = ([run for run in runs if run.device == each] for each in ("cuda", "cpu"))
    sentences = []
    if on_gpu:
        cards = {run.machine.gpu.uuid for run in runs if run.machine.gpu}
        sentences.append(f"The GPU's runs {_used(cards, 'card')}, and {_used_builds(on_gpu)}.")
    if on_cpu:
        sentences.append(f"The CPU's runs {_used_builds(on_cpu)}.")
    return " ".join(sentences)


def _used_builds(runs: Sequence[Run]) -> str:
    text = _used({run.build.digest if run.build else None for run in runs}, "build")
    described = set(map(_build, runs))
    return f"{text} ({described.pop()})" if len(described) == 1 and None not in described else text


def _used(identities: set[str | None], noun: str) -> str:
    if None in identities:
        return f"do not all record their {noun}"
    return f"used one {noun}" if len(identities) == 1 else f"used {len(identities)} {noun}s"


def _command(run: Run) -> str:
    return f"`{run.command}`, on {run.date}"


def _build(run: Run) -> str | None:
    if run.build is None:
        return None
    revision = f", of revision `{run.build.revision}`" if run.build.revision else ""
    return f"`{run.build.digest}`{revision}"


def _software(runs: Sequence[Run]) -> str:
    pairs = dict.fromkeys(pair for run in runs for pair in run.versions.items())
    return ", ".join(f"{name} {version}" for name, version in pairs)


def _hardware(run: Run) -> str:
    machine, gpu = run.machine, run.machine.gpu
    if gpu is not None:
        size = f"{gpu.multiprocessors} multiprocessors, {gpu.memory_bytes / 2**30:.0f} GiB"
        return f"{gpu.name}, {size}, {gpu.kernels} kernels; host {machine.cpu}"
    cache = f"{machine.last_cache_bytes / 2**20:g} MiB" if machine.last_cache_bytes else "unknown"
    return f"{wording.processor(run)}, last cache {cache}, {machine.simd_target} kernels"
