"""pytest marks for individual parameter values."""

import pytest


def mark_cases(cases, *, kvm=(), slow=()):
    """Return `cases`, with the mark `kvm` on those in `kvm`, and `slow` on those in `slow`."""
    marks = [(pytest.mark.kvm, kvm), (pytest.mark.slow, slow)]
    return [
        pytest.param(case, marks=[mark for mark, marked in marks if case in marked])
        for case in cases
    ]
