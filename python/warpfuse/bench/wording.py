"""A run in words, the same for the terminal, the charts and the report."""

import statistics

from warpfuse.bench import families
from warpfuse.bench.case import (
    COMPILE,
    CUEQUIVARIANCE,
    CUPY,
    CUSPARSE,
    FLEX,
    JAX,
    LIGER,
    NUMPY,
    PEERS,
    SCIPY,
    TORCH,
)
from warpfuse.bench.results import GroupResult, Run, Timing

ABSENT = "-"
TIMES = "\N{MULTIPLICATION SIGN}"
PROPER_NAMES = {
    NUMPY: "NumPy",
    TORCH: "PyTorch",
    CUPY: "CuPy",
    JAX: "JAX",
    LIGER: "Liger",
    SCIPY: "SciPy",
    CUSPARSE: "cuSPARSE",
    FLEX: "FlexAttention",
    CUEQUIVARIANCE: "cuEquivariance",
}


def family_name(run: Run) -> str:
    return families.find(run.family).title or run.family.replace("-", " ").capitalize()


def processor(run: Run) -> str:
    machine = run.machine
    return machine.gpu.name if machine.gpu else f"{machine.cpu}, {count(machine.threads, 'thread')}"


def title(run: Run) -> str:
    return f"{family_name(run)} on {processor(run)}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def peers_met(run: Run) -> str:
    """Those behind `run.ratios`, as their makers spell them."""
    met = {peer for group in run.listed_groups for peer in peers_compared(group)}
    kernels = families.find(run.family).torch_on_gpu
    names = PROPER_NAMES | ({TORCH: kernels} if kernels and run.machine.gpu else {})
    return ", ".join(names.get(peer, peer) for peer in PEERS if peer in met)


def faults(run: Run) -> list[str]:
    unfinished = [] if run.complete else ["This run did not finish."]
    return [*unfinished, *(f"FAILED: {failure}" for failure in run.failures)]


def remarks(run: Run) -> list[str]:
    """Everything that qualifies the figures."""
    return [*run.notes, *faults(run)]


def group_summary(group: GroupResult) -> str:
    if group.plans:
        return _cost_of_plans(group)
    return _against_peers(group) + _against_the_floor(group)


def _cost_of_plans(group: GroupResult) -> str:
    def sentence(name: str) -> str:
        plans = [(plan, calls) for _, plan, calls in group.plans if plan.name == name]
        costs = [calls for _, calls in plans]
        return (
            f"Plan for {name}: geometric mean {statistics.geometric_mean(costs):.1f} calls, "
            f"worst {max(costs):.1f}; at most "
            f"{ratio_text(max(plan.share_of_indices for plan, _ in plans))} the index arrays."
        )

    return " ".join(map(sentence, dict.fromkeys(plan.name for _, plan, _ in group.plans)))


def _against_the_floor(group: GroupResult) -> str:
    shares = group.percents_of_floor_speed
    if not shares:
        return ""
    return (
        f" Against the floor: geometric mean {statistics.geometric_mean(shares):.0f}% of its "
        f"speed, worst {min(shares):.0f}%."
    )


def _against_peers(group: GroupResult) -> str:
    ratios = {case.name: case.ratio for case in group.cases if case.ratio is not None}
    if not ratios:
        return "No case was compared with a peer."
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"Geometric mean {ratio_text(statistics.geometric_mean(ratios.values()))} the best peer's "
        f"speed over {count(len(ratios), 'case')}; "
        f"worst {ratio_text(ratios[worst])} ({worst}).{_means_by_peer(group, len(ratios))}"
    )


def _means_by_peer(group: GroupResult, compared: int) -> str:
    """The same mean for someone who has one peer, and for someone who has only PyTorch."""

    def against(*libraries: str) -> str:
        ratios = [ratio for case in group.cases if (ratio := case.ratio_to(libraries)) is not None]
        share = "" if len(ratios) == compared else f" ({len(ratios)} of the cases)"
        worst = f" (worst {ratio_text(min(ratios))})" if group.by_peer else ""
        return ratio_text(statistics.geometric_mean(ratios)) + share + worst

    peers = peers_compared(group)
    if len(peers) < 2:
        return ""
    text = f" Against each peer alone: {', '.join(f'{peer} {against(peer)}' for peer in peers)}."
    if TORCH in peers and COMPILE in peers and len(peers) > 2:
        text += f" Against the better of {TORCH} and {COMPILE}: {against(TORCH, COMPILE)}."
    return text


def peers_compared(group: GroupResult) -> list[str]:
    timed = {timing.library for case in group.cases if case.ours for timing in case.timings}
    return [peer for peer in PEERS if peer in timed]


def ratio_text(ratio: float | None) -> str:
    return ABSENT if ratio is None else f"{ratio:.2f}{TIMES}"


def percent_text(percent: float | None) -> str:
    return ABSENT if percent is None else f"{percent:.0f}%"


def microseconds_text(timing: Timing | None) -> str:
    return ABSENT if timing is None else f"{timing.microseconds:.1f}"


def who(timing: Timing | None) -> str:
    return ABSENT if timing is None else f"{timing.library}: {timing.spelling}"
