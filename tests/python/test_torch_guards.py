"""Guards under torch.compile: healthy programs run, and a bad result is traced to its origin."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo import graph_break
from torch_support import assert_matches

import andon
import andon.torch

pytestmark = pytest.mark.filterwarnings("ignore::andon.torch.FallbackWarning", "ignore:Andon upl")
INF, NAN = math.inf, math.nan


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="andon", options=options or None)


def trip(function, *arguments):
    """The error of the call, or of its backward pass. It must be in the user's terms."""

    def step():
        result = function(*arguments)
        if result.requires_grad:
            result.sum().backward()

    with pytest.raises(andon.GuardError) as caught:
        step()
    lines = caught.value.report.message.splitlines()
    assert len(set(lines)) == len(lines)
    words = re.sub(r"\(/.*?\)", "", caught.value.report.message)
    assert not re.search(r"\b[a-z]+_\d+\b|getitem|primals|tangents|___stack|\b(\w+) in \1\b", words)
    return caught.value


def in_pytorch(function, x):
    """Andon has no f64, so the function's ops fall back."""
    return function(x.double()).float()


def fallback_sort(x):
    return in_pytorch(lambda wide: wide.sort().values, x)


def nearest(x, y):
    distances = (x[:, None] - x).abs() + torch.diag(torch.full_like(x, INF))
    return distances.topk(2, largest=False).values


def zeroed(x, y):
    ratio = (x * 0) / (x * (x > 0))
    ratio[ratio.isnan()] = 0
    return ratio


def known_only(x, y):
    return (x - y)[~y.isnan()]


def top_two(x, y):
    logits = (x * 2).masked_fill(x < 0, -INF)
    values, places = logits.topk(3)
    return torch.full_like(x, -INF).scatter(0, places, values).log_softmax(0)


def nearest_in_pytorch(x, y):
    return in_pytorch(lambda wide: nearest(wide, y), x)


def top_two_in_pytorch(x, y):
    return in_pytorch(lambda wide: top_two(wide, y), x) + 1


def helper_with_a_break(x):
    graph_break()
    return 1 / (x * 0)


def clamped_helper(x, y):
    return helper_with_a_break(x + 1).clamp(-5, 5)


def views_of_the_healthy_part(x, y):
    difference = x - y
    return difference[0], difference[2:]


@pytest.mark.parametrize(
    "function",
    [
        nearest,
        zeroed,
        known_only,
        top_two,
        nearest_in_pytorch,
        top_two_in_pytorch,
        clamped_helper,
        views_of_the_healthy_part,
    ],
)
def test_a_healthy_program_runs_and_soon_needs_no_diagnosis(function):
    x, y = torch.tensor([1.0, -2, 4, -3]), torch.tensor([1, NAN, 3, 5])
    run = compiled(function)
    assert_matches(run(x, y), function(x, y))
    diagnoses, logged = andon.statistics().diagnoses, len(andon.torch.reports())
    assert_matches(run(x, y), function(x, y))
    assert (andon.statistics().diagnoses, len(andon.torch.reports())) == (diagnoses, logged)


def test_a_mask_from_a_fallback_may_be_scaled_and_summed():
    def function(x):
        logits = fallback_sort((x * 2).masked_fill(x < 0, -INF)) / x.abs()
        return logits, logits.view(2, 2).logsumexp(1)

    run, x = compiled(function), torch.tensor([1.0, -2, 4, -3])
    for _ in range(2):
        assert_matches(run(x), function(x))


def test_nans_that_are_masked_out_stop_no_gradient():
    def loss(x, y):
        known = ~y.isnan()
        errors = (x - y).abs() + (x - y).relu() + F.threshold(x - y, 0.5, 0.0)
        return torch.where(known, errors, 0).sum() + (x - y)[known].abs().mean()

    x, y = torch.tensor([2.0, -2, 4], requires_grad=True), torch.tensor([1, NAN, 3])
    assert_matches(torch.autograd.grad(compiled(loss)(x, y), x), torch.autograd.grad(loss(x, y), x))


def test_an_infinite_gradient_that_an_earlier_graph_drops_stops_nothing():
    def function(x):
        positive = torch.where(x > 0, x, 0)
        graph_break()
        return positive.sqrt().sum()

    x = torch.tensor([4.0, -1], requires_grad=True)
    compiled(function)(x).backward()
    assert x.grad.tolist() == [0.25, 0]


class Convolving(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.before, self.conv, self.after = before, nn.Conv1d(2, 2, 2).double(), after

    def forward(self, signal):
        return self.after(self.conv(self.before(signal).double()).float())


@pytest.mark.parametrize("after", [nn.Identity(), nn.Tanh()], ids=["last", "not last"])
@torch.no_grad()
def test_a_nan_is_followed_through_a_fallback_to_its_parameter_or_argument(after, device):
    model, x = Convolving(nn.Tanh(), after), torch.ones(1, 2, 5)
    run = compiled(model, device=device)
    bad = x.clone()
    bad[0, 1, 3] = NAN
    origin = trip(run, bad).report.origin
    assert (origin.source.name, origin.index) == ("signal", (0, 1, 3))

    model.conv.weight[1, 0, 1] = NAN
    error = trip(run, x)
    assert "parameter 'conv.weight' at [1, 0, 1]" in str(error)
    assert "through conv1d 'conv'" in str(error)


def test_a_nan_that_a_fallback_drops_is_not_blamed():
    def overwrite(wide):
        return wide.index_put((torch.tensor([0]),), wide[2])

    def function(x, y):
        return in_pytorch(overwrite, torch.cat([x.log(), y.sqrt()])) + 1

    error = trip(compiled(function), torch.tensor([-1.0, 1]), torch.tensor([1.0, -4]))
    assert (error.report.origin.source.op, error.report.origin.index) == ("sqrt", (1,))


def test_what_a_fallback_makes_is_reported():
    error = trip(compiled(lambda x: (x + 1).cumprod(0)), torch.full((3,), 1e30))
    assert (error.report.kind, error.report.origin.source.op) == ("+Inf", "cumprod")
    assert error.report.origin.index == (1,)

    weight = torch.ones(1, 1, 1, requires_grad=True)
    error = trip(compiled(lambda x, w: F.conv1d(x, w)), torch.full((1, 1, 4), 3e38), weight)
    assert (error.report.output, error.report.origin.source.op) == (
        "gradient of w",
        "the gradient of conv1d",
    )


def test_a_computed_minus_infinity_is_no_mask_after_a_fallback_or_a_break():
    def sorting(x):
        return fallback_sort(x.log().masked_fill(x > 2, -INF)) + 1

    def breaking(x):
        y = x.log().masked_fill(x > 2, -INF)
        graph_break()
        return y + 1

    masked = torch.tensor([3.0, 1, 2])
    for function in (sorting, breaking):
        run = compiled(function)
        for _ in range(2):
            origin = trip(run, torch.tensor([3.0, 1, 0])).report.origin
            assert (origin.source.op, origin.index) == ("log", (2,))
            assert_matches(run(masked), function(masked))


def test_the_diagnosis_draws_no_random_number_again():
    def function(x):
        return fallback_sort((torch.rand_like(x) - x).sqrt())

    x = torch.full((9,), 0.5)
    torch.manual_seed(1)
    drawn, following = torch.rand(9), torch.rand(1)
    run = compiled(function)
    run(x * 0)
    torch.manual_seed(1)
    report = trip(run, x).report
    assert report.operands[0] == pytest.approx(drawn[report.origin.index].item() - 0.5)
    assert torch.rand(1) == following


@pytest.mark.parametrize(
    ("function", "at", "op", "cause"),
    [
        (lambda x: (x + 0).exp() + x.log().clamp(min=0) * x, 0, "log", "no finite gradient at 0"),
        (lambda x: torch.acos(x), 1, "acos", "acos has no finite gradient at 1 and -1"),
    ],
    ids=["log", "acos"],
)
def test_a_bad_gradient_is_put_in_terms_of_the_forward_op(function, at, op, cause):
    report = trip(compiled(function), torch.tensor([0.5, at], requires_grad=True)).report
    assert (report.origin.source.op, report.output) == (f"the gradient of {op}", "gradient of x")
    assert cause in report.cause


def test_a_loss_with_every_label_ignored_says_so():
    run = compiled(lambda x, labels: F.cross_entropy(x, labels))
    report = trip(run, torch.ones(2, 3), torch.tensor([-100, -100])).report
    assert report.origin.source.op == "cross_entropy"
    assert "every label is ignored" in report.cause


def test_a_bad_gradient_is_followed_into_the_forward_pass():
    x = torch.tensor([4.0, -1], requires_grad=True)
    report = trip(compiled(lambda x: torch.where(x > 0, (x * 2).sqrt(), 0)), x).report
    assert (report.origin.source.op, report.operands) == ("sqrt", (-2,))
    assert "the gradient of sqrt" in [step.source.op for step in report.chain]


def test_a_lost_nan_is_followed_through_a_fallback():
    report = trip(
        compiled(lambda x: fallback_sort(x.sqrt()).argmax()), torch.tensor([-1.0, 1])
    ).report
    assert "about to be lost in argmax" in report.message
    assert report.origin.source.op == "sqrt"


def test_a_bad_value_at_a_graph_break_is_logged_once_and_remembered(capfd):
    def function(x, y, keep):
        z = x.log() + y.sqrt()
        graph_break()
        return torch.where(keep, z, 0)

    run, ones, bad = compiled(function), torch.ones(2), torch.tensor([1.0, -1])
    for _ in range(3):
        assert run(bad, ones, bad > 0).tolist() == [1, 0]
    [report] = andon.torch.reports()
    assert report.origin.source.op == "log"
    assert capfd.readouterr().err.count("at a graph break") == 1
    assert trip(run, ones, bad, ones > 0).report.origin.source.op == "sqrt"


def test_a_bad_value_is_followed_across_code_between_graphs():
    run = compiled(lambda x, keep: x.sqrt()[keep].sum())
    error = trip(run, torch.tensor([1.0, -1]), torch.tensor([False, True]))
    assert "probably made by sqrt" in str(error)


def test_what_a_helper_with_a_break_returns_straight_to_the_user_is_a_result():
    def wrapper(x):
        return helper_with_a_break(x + 1)

    assert trip(compiled(wrapper), torch.ones(2)).report.origin.source.op == "div"


def test_an_update_is_checked_only_where_it_changes_the_argument():
    def store(cache, row, x):
        cache.index_copy_(0, row, x.sqrt())

    run, cache = compiled(store), torch.full((3,), NAN)
    run(cache, torch.tensor([0]), torch.tensor([4.0]))
    with pytest.raises(andon.GuardError, match="new value of cache"):
        run(cache, torch.tensor([0]), torch.tensor([-4.0]))
    assert cache[0] == 2


def test_the_action_log_keeps_each_report_once(capfd):
    def function(x):
        return fallback_sort(x.sqrt()), (x + 1).log()

    run = compiled(function, action="log")
    for x in ([-0.5, 1], [-0.5, 1], [1, 1], [-2, 1], [-2, 1]):
        assert_matches(run(torch.tensor(x).float()), function(torch.tensor(x).float()))
    reports = andon.torch.reports()
    assert [report.origin.source.op for report in reports] == ["sqrt", "log"]
    assert capfd.readouterr().err.count("andon: warning: guard: NaN") == 2


def test_the_mode_off_checks_nothing_and_strict_spares_intermediates():
    x = torch.tensor([-1.0, 1])
    assert compiled(lambda x: fallback_sort(x.sqrt()), guard="off")(x).isnan().any()
    strict = compiled(lambda x: fallback_sort(x.sqrt()).nan_to_num(), guard="strict")
    assert strict(x).tolist() == [1, 0]
    with pytest.raises(andon.GuardError, match="input 'x'"):
        strict(x * NAN)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_complex_half_result_is_checked():
    function = compiled(lambda x: x.log().chalf())
    x = torch.tensor([1.0, 2.0])
    assert torch.equal(function(x).cfloat(), x.log().chalf().cfloat())
    assert trip(function, -x).report.origin.source.op == "log"
