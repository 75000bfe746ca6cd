"""Where a matrix's entries are, and the plans for it. Every view of the matrix shares one."""

from typing import Any, TypeAlias

import numpy as np

from warpfuse.arrays import Array
from warpfuse.caching import kept_property
from warpfuse.sparse import operators
from warpfuse.sparse.frameworks import Framework, framework_of, framework_or_none

Survey: TypeAlias = tuple[int, ...]

UNCHECKED: Survey = ()
"""Knows nothing, and so takes whatever is out of range for padding."""

PLAN_NAMES = {False: "plan", True: "transposed_plan"}


def refuse_capture(operator: str, framework: Framework, array: Array, work: str) -> None:
    if framework.is_capturing(array):
        raise RuntimeError(
            f"{operator}: {work} waits for the GPU, which a CUDA graph capture cannot; before the "
            "capture, build the matrix and call its prepare(transpose=True)"
        )


class Pattern:
    """A concrete pattern plans at first use. Any other has only the plans that it was given."""

    def __init__(
        self,
        format: str,
        shape: tuple[int, int],
        survey: Survey,
        padded: bool,
        rows: Array,
        columns: Array,
        plans: dict[bool, Array] | None = None,
    ) -> None:
        self.format = format
        self.shape = shape
        self.options = (format, shape, survey)
        self.padded = padded
        self.rows = rows
        self.columns = columns
        self.is_concrete = plans is None
        self.given_plans = tuple(plans or ())
        for transpose, plan in (plans or {}).items():
            setattr(self, PLAN_NAMES[transpose], plan)

    @kept_property
    def plan(self) -> Array:
        return self._build_and_keep(False)

    @kept_property
    def transposed_plan(self) -> Array:
        return self._build_and_keep(True)

    def plan_for(self, transpose: bool) -> Array:
        """None leaves the operator to plan in its scratch."""
        framework = framework_or_none(self.columns)
        return framework.kept_plan(self, transpose) if framework else self.kept_plan(transpose)

    def kept_plan(self, transpose: bool) -> Array:
        """`plan_for`, outside Dynamo."""
        if not self.is_concrete and transpose not in self.given_plans:
            return None
        return self.transposed_plan if transpose else self.plan

    def prepared(self, *transposes: bool) -> "Pattern":
        """With these plans. One that a trace computes goes into a copy, which cannot outlive it."""
        missing = [transpose for transpose in transposes if self.plan_for(transpose) is None]
        if not missing:
            return self
        plans = {transpose: self.plan_for(transpose) for transpose in self.given_plans}
        framework = framework_of("sparse.prepare", indices=self.columns)
        for transpose in missing:
            plans[transpose] = plan = self._build(transpose)
            if framework.concrete(plan) is not None and not framework.is_capturing(plan):
                framework.finish(plan)
        return Pattern(*self.options, self.padded, self.rows, self.columns, plans)

    def _build(self, transpose: bool) -> Array:
        return operators.PLAN.run((self.rows, self.columns), (*self.options, transpose))

    def _build_and_keep(self, transpose: bool) -> Array:
        framework = framework_of("sparse.matmul", indices=self.columns)
        refuse_capture("sparse.matmul", framework, self.columns, "building the transposed plan")
        with framework.untraced():
            plan = self._build(transpose)
            framework.finish(plan)
        # Of two threads that race, both must use the plan that stays.
        return vars(self).setdefault(PLAN_NAMES[transpose], plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return make_pattern, (self.format, self.shape, self.rows, self.columns, self.padded)


def make_pattern(
    format: str,
    shape: tuple[int, int],
    rows: Array,
    columns: Array,
    padded: bool = False,
    data: Array = None,
) -> Pattern:
    """Checks the indices, and `data` against them, and plans, as far as they can be read now."""
    operator = f"sparse.{format}"
    framework = framework_of(operator, indices=columns)
    readable = framework.concrete(rows), framework.concrete(columns)
    if readable[0] is None or readable[1] is None:
        traced = Pattern(format, shape, UNCHECKED, True, rows, columns, {})
        return traced.prepared(False) if framework.traces_static_sizes else traced

    refuse_capture(operator, framework, columns, "building a matrix")
    data = None if data is None else framework.concrete(framework.detached(data))
    with framework.untraced():
        findings = operators.SURVEY.run((*readable, data), (format, shape, padded))
        survey = tuple(framework.to_host(findings).view(np.int64).tolist())
    try:
        return Pattern(format, shape, survey, padded, *readable).prepared(False)
    except IndexError:
        if not padded:
            raise
    return Pattern(format, shape, UNCHECKED, padded, *readable).prepared(False)
