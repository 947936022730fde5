"""A seeded sample of PyTorch's OpInfo samples. docs/pytorch.md says how to run them all."""

import random

import pytest


@pytest.mark.parametrize(
    ("seed", "ops", "samples"), [(0, 24, 4), pytest.param(1, 70, 6, marks=pytest.mark.full)]
)
def test_opinfo_samples_agree_with_eager(seed, ops, samples):
    import torch_opinfo  # PyTorch takes seconds to build its table.

    sweep = torch_opinfo.Sweep()
    for info in random.Random(seed).sample(torch_opinfo.all_ops(), ops):
        sweep.run_op(info, samples, seed)
    assert sweep.lines() == []
    assert sweep.counts["ops lowered"] >= ops // 4
