"""Optimisers' steps on the PyTorch device."""

import copy

import pytest
import torch
from torch_support import assert_matches

import andon
import andon.torch

SGD, Adam, AdamW = torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW
FULL = pytest.mark.full


def parameters(device, shapes=((3, 5), (5,), (3, 5))):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(each, generator=generator).to(device).requires_grad_() for each in shapes]


def set_gradients(values, seed):
    generator = torch.Generator().manual_seed(seed)
    for x in values:
        x.grad = torch.randn(x.shape, generator=generator).to(x.device)


def snapshot(optimiser):
    values = [x for group in optimiser.param_groups for x in group["params"]]
    held = [*values, *(x for state in optimiser.state.values() for x in state.values())]
    return [x.detach().to("cpu", copy=True) for x in held]


@pytest.mark.parametrize("form", ["foreach", "fused"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (AdamW, {}),
        (SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        pytest.param(SGD, {}, marks=FULL),
        pytest.param(SGD, {"momentum": 0.5, "dampening": 0.25, "maximize": True}, marks=FULL),
        pytest.param(Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}, marks=FULL),
        pytest.param(Adam, {"betas": (0.0, 0.9), "eps": 1e-3}, marks=FULL),
    ],
)
def test_steps_match_the_cpus_under_a_changing_rate(gpu, kind, options, form):
    def train(device):
        values = parameters(device)
        optimiser = kind(values, lr=0.1, **options, **{form: True})
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
        for step in range(6):
            set_gradients(values, step)
            torch.nn.utils.clip_grad_norm_(values, 4.0)
            optimiser.step()
            schedule.step()
            compiled.append(andon.statistics().kernels_compiled)
        return snapshot(optimiser)

    compiled, fallbacks = [], torch.andon.fallbacks()
    assert_matches(train(gpu), train("cpu"), 1e-5)
    assert compiled[1] == compiled[5]
    assert torch.andon.fallbacks() == fallbacks


def test_a_fused_step_is_a_few_kernels(gpu):
    values = parameters(gpu, [(3, 5), (5,)] * 4)
    optimiser = AdamW(values, fused=True)
    set_gradients(values, 0)
    optimiser.step()
    with andon.torch.explaining() as explanation:
        optimiser.step()
    assert len(explanation.plans) == 2  # One counts the steps.
    assert len(explanation.skeletons) < len(values)


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}, {"foreach": False}])
def test_a_step_that_would_write_a_nan_changes_nothing(gpu, options, steps_before):
    def make(device):
        first, second = parameters(device), parameters(device)
        return AdamW([{"params": first}, {"params": second}], **options), first + second

    (optimiser, values), (twin, twins) = make(gpu), make("cpu")
    for each, held in [(optimiser, values), (twin, twins)] * steps_before:
        set_gradients(held, 0)
        each.step()
    before = snapshot(optimiser)
    set_gradients(values, 1)
    values[5].grad[2, 3] = torch.nan
    with pytest.raises(andon.GuardError, match=r"parameter 2 of group 1 at \[2, 3\].*undone"):
        optimiser.step()
    assert_matches(snapshot(optimiser), before, 0)
    for each, held in [(optimiser, values), (twin, twins)]:
        set_gradients(held, 2)
        each.step()
    assert_matches(snapshot(optimiser), snapshot(twin), 1e-5)


def test_a_parameter_that_is_part_of_a_tensor_is_restored_too(gpu):
    whole = torch.ones(8).to(gpu)
    values = [whole[:4].requires_grad_(), whole[4:].requires_grad_()]
    optimiser = SGD([{"params": [each]} for each in values], lr=1.0)
    values[0].grad, values[1].grad = (torch.full((4,), x).to(gpu) for x in (1.0, torch.inf))
    with pytest.raises(andon.GuardError, match="-Inf in the new value"):
        optimiser.step()
    assert whole.tolist() == [1] * 8


def test_a_step_that_fails_by_itself_guards_nothing_afterwards(gpu):
    [x] = parameters(gpu, [(4,)])
    with pytest.raises(ZeroDivisionError):
        SGD([x]).step(lambda: 1 / 0)
    assert x.detach().add_(torch.nan).isnan().all().item()


def test_an_optimisers_state_is_saved_and_loaded(gpu):
    values = parameters(gpu)
    optimiser, resumed = AdamW(values), AdamW(values)
    set_gradients(values, 0)
    optimiser.step()
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    assert_matches(snapshot(resumed), snapshot(optimiser), 0)
