"""What the tests of the families' cases share."""

from warpfuse.bench import storage


def operands_and_reference(framework, case):
    framework.reseed()
    operands = case.make_operands(framework)
    return operands, case.reference(framework.module, *operands)


def libraries_timed(folder, device):
    """In each case of the first group of the folder's one run, which must have had no problem."""
    (saved,) = folder.glob(f"*-{device}.json")
    cases = storage.load(saved).groups[0].cases
    assert [case.problems for case in cases if case.problems] == []
    return [{timing.library for timing in case.timings} for case in cases]
