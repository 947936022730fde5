"""What the tests of the PyTorch backend share."""

import os
import subprocess
import sys

import torch
from torch.utils import _pytree


def compiled(function, dynamic=None, **options):
    """One graph with no fallback, unless the options allow one."""
    options = {"fallback": False, **options}
    return torch.compile(
        function, backend="andon", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_matches(actual, expected, tolerance=1e-4, name=""):
    """The same types, shapes and special values, and a difference within `tolerance`, scaled."""
    pairs = zip(_pytree.tree_leaves_with_path(actual), _pytree.tree_leaves(expected), strict=True)
    for (path, got), wanted in pairs:
        finite = wanted.detach().double().nan_to_num(0, 0, 0)
        scale = max(1.0, finite.abs().max().item()) if finite.numel() else 1.0
        torch.testing.assert_close(
            got,
            wanted,
            rtol=0,
            atol=tolerance * scale if wanted.is_floating_point() else 0,
            equal_nan=True,
            msg=lambda text, path=path: f"{name}{_pytree.keystr(path)}: {text}",
        )


def padded_batch(lengths, vocabulary, seed=0):
    """Token ids and their attention mask."""
    generator = torch.Generator().manual_seed(seed)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return torch.randint(1, vocabulary, mask.shape, generator=generator) * mask, mask


def results_of_two_ranks(script, folder, *arguments):
    """Runs `script RANK FOLDER ...` in two processes at once, and loads what each one saved."""
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    workers = [
        subprocess.Popen([sys.executable, script, str(rank), folder, *arguments], env=environment)
        for rank in range(2)
    ]
    try:
        assert [worker.wait(timeout=600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]
