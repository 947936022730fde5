"""Tensors on the PyTorch device: storage, copies, memory, errors and eager ops."""

import copy
import io
import random
import subprocess
import sys
import threading

import pytest
import torch
from torch_support import assert_matches

import andon
import andon.torch

pytestmark = pytest.mark.filterwarnings("ignore::andon.torch.FallbackWarning")


def numbered(*shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape)


def test_importing_registers_nothing_and_a_late_device_still_trains():
    program = """if True:
        import torch, warnings, andon.torch
        assert not hasattr(torch, "andon")
        torch.ones(1, requires_grad=True).sum().backward()
        torch.manual_seed(7)
        x = torch.ones(3).to(andon.torch.device()).requires_grad_()
        x.sum().backward()
        assert x.grad.tolist() == [1, 1, 1] and torch.andon.initial_seed() == 7
        with warnings.catch_warnings(record=True, action="always") as caught:
            x.detach().median(), x.detach().mode(), x.detach().median()
        assert [each.category for each in caught] == [andon.torch.FallbackWarning]
        assert torch.andon.fallbacks() == {"aten.median": 2, "aten.mode": 1}
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


def test_a_process_has_one_device(gpu):
    assert andon.torch.device() == gpu == torch.ones(1).to("andon").device
    with pytest.raises(andon.InputError, match="'vulkan' or 'vulkan:N'"):
        andon.torch.device("cpu")
    with pytest.raises(andon.DeviceError):
        andon.torch.device("vulkan:99")
    with pytest.raises(RuntimeError, match="only andon:0"):
        torch.empty(1, device="andon:1")


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "int32", "int64", "int8", "uint8", "bool"]
)
def test_every_type_makes_the_round_trip(gpu, dtype):
    x = numbered(2, 3).to(getattr(torch, dtype))
    there = x.to(gpu, non_blocking=True)
    assert_matches(there.to("cpu", non_blocking=True), x, 0)
    assert there[1, 2].item() == x[1, 2].item()
    assert there[:0].cpu().shape == (0, 3)


def test_views_share_their_storage(gpu):
    def change(x):
        row, turned = x[1], x.T
        x.mul_(2)  # The whole storage, whose memory is swapped.
        turned[2].add_(0.5)
        x[:, :2] = x[:, 1:3].clone()
        torch.neg(x[0], out=x[2])
        x.view(torch.int32)[0, 0] = 0
        return x, row, turned, x.unfold(1, 2, 2), x.diagonal()

    x = numbered(3, 4).to(gpu)
    address = x.data_ptr()
    assert_matches([each.cpu() for each in change(x)], change(numbered(3, 4)), 0)
    assert x.data_ptr() == address


def test_a_tensor_keeps_its_elements_when_it_grows(gpu):
    x = numbered(4).to(gpu)
    assert x.resize_(3, 100).shape == (3, 100)
    assert x[0, :4].tolist() == [0, 1, 2, 3]


def test_andon_reads_the_device_tensor_where_it_lies(gpu):
    x = numbered(4).to(gpu)
    view = andon.Tensor(x)
    x.add_(1)
    assert view.device.startswith("vulkan:")
    assert view.numpy().tolist() == [1, 2, 3, 4]


def test_printing_names_the_device(gpu):
    assert repr(torch.tensor([1.5, 2], device=gpu)) == "tensor([1.5000, 2.0000], device='andon:0')"


def test_a_module_keeps_its_parameters_and_is_saved_copied_and_loaded(gpu):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model.register_buffer("part", numbered(4)[1:])
    weight = model[1].weight = model[0].weight
    expected = copy.deepcopy(model.state_dict())
    model.to(gpu)
    assert model[0].weight is model[1].weight is weight
    file = io.BytesIO()
    torch.save(copy.deepcopy(model).state_dict(), file)
    for place, wanted in ((None, gpu), ("cpu", torch.device("cpu"))):
        file.seek(0)
        loaded = torch.load(file, map_location=place)
        assert {x.device for x in loaded.values()} == {wanted}
        assert_matches({name: x.cpu() for name, x in loaded.items()}, dict(expected), 0)
    assert_matches(model.cpu().state_dict(), expected, 0)


def test_a_data_loader_may_pin_its_batches(gpu):
    [batch] = torch.utils.data.DataLoader(numbered(4), batch_size=4, pin_memory=True)
    assert batch.to(gpu, non_blocking=True).tolist() == [0, 1, 2, 3]


def test_new_sizes_and_numbers_compile_nothing(gpu):
    def function(x, number):
        return ((x * number + int(number)).clamp(max=number**2) / number).T.relu()

    function(numbered(5, 7).to(gpu), 2.5)
    compiled = andon.statistics().kernels_compiled
    for rows, number in ((6, 3.25), (9, -7.5), (11, 1e6)):
        x = numbered(rows, rows + 3)
        assert_matches(function(x.to(gpu), number).cpu(), function(x, number), 1e-6)
    assert andon.statistics().kernels_compiled == compiled


def test_a_graph_is_reused_only_where_it_is_right(gpu):
    x, bad = numbered(2, 2) + 1, torch.full((2, 2), torch.nan)
    for exponent in (2.5, 2, 0.5, 1.5):
        assert_matches((x.to(gpu) ** exponent).cpu(), x**exponent)
    for beta in (0.5, 0.0):
        assert_matches(
            bad.to(gpu).addmm(x.to(gpu), x.to(gpu), beta=beta).cpu(), bad.addmm(x, x, beta=beta)
        )
    for zero in (0.0, -0.0):
        assert_matches((x.to(gpu) / zero).cpu(), x / zero)
    x.to(gpu) + x.to(gpu)
    with pytest.raises(RuntimeError, match="must match the size"):
        x.to(gpu) + numbered(2, 3).to(gpu)


def test_eager_ops_have_no_guards(gpu):
    assert torch.tensor([-1.0], device=gpu).sqrt().isnan().item()


def test_mistakes_raise_what_pytorch_raises(gpu):
    x = numbered(2, 3).to(gpu)
    for mixed in (torch.add, torch.equal, torch.kron, lambda a, b: b.add_(a)):
        with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
            mixed(x, numbered(2, 3))
    for dtype in (torch.float64, torch.complex64, torch.int16):
        with pytest.raises(TypeError, match=f"has no {dtype}"):
            x.to(dtype)
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.long().div_(2)
    with pytest.raises(RuntimeError, match="more than one element"):
        x[:1].expand(2, 3).add_(1)
    with pytest.raises(IndexError):
        x[torch.tensor([2])]
    assert (x * torch.tensor(2.0)).tolist() == [[0, 2, 4], [6, 8, 10]]


def test_running_out_of_memory_is_an_error_that_can_be_caught(gpu):
    x = torch.empty(1 << 20, device=gpu)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 37, device=gpu)
    torch.andon.empty_cache()
    torch.andon.set_memory_limit(torch.andon.memory_reserved())
    try:
        with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
            x.expand(64, -1) + 1
    finally:
        torch.andon.set_memory_limit(None)
    assert x.fill_(2)[-1].item() == 2


def test_the_allocator_reuses_memory_and_never_hands_out_a_byte_twice(gpu):
    torch.andon.empty_cache()
    torch.andon.reset_peak_memory_stats()
    before, rng, held = torch.andon.memory_stats(), random.Random(0), {}
    for number in range(200):
        size = rng.choice([1, 300, 70_000, 400_000]) + rng.randrange(999)
        held[number] = torch.full((size,), number, dtype=torch.int32).to(gpu)
        if len(held) > 12:
            assert (held.pop(gone := rng.choice(list(held))).cpu() == gone).all()
    held.clear()
    after = torch.andon.memory_stats()
    assert after.allocated == before.allocated < after.peak_allocated <= after.reserved
    assert after.reserved - before.reserved < (after.uploaded - before.uploaded) / 2
    torch.andon.empty_cache()
    assert torch.andon.memory_reserved() == before.reserved


def test_threads_may_run_ops_at_once(gpu):
    def work(number):
        x = torch.zeros(50).to(gpu)
        for _ in range(40):
            x += float(number)
        results[number] = x.cpu()

    results = {}
    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_matches([results[n] for n in range(3)], [torch.full((50,), 40.0 * n) for n in range(3)])


def test_random_numbers_are_drawn_on_the_device_from_the_seed(gpu):
    def draw():
        uniform = torch.rand(20_000, device=gpu)
        normal = torch.empty_like(uniform).normal_(3, 2)
        dropped = torch.nn.functional.dropout(torch.ones_like(uniform), 0.25)
        return [x.cpu() for x in (uniform, normal, dropped, torch.randint(9, [20_000], device=gpu))]

    fallbacks = torch.andon.fallbacks()
    torch.manual_seed(5)
    with torch.random.fork_rng(device_type="andon"):
        first = draw()
    assert_matches(draw(), first, 0)
    assert not torch.equal(draw()[0], first[0])
    torch.manual_seed(5)
    assert_matches(draw(), first, 0)
    moments = torch.tensor([[x.float().mean(), x.float().var()] for x in first])
    assert_matches(moments, torch.tensor([[0.5, 1 / 12], [3, 4], [1, 1 / 3], [4, 80 / 12]]), 0.02)
    assert torch.andon.fallbacks() == fallbacks


def test_sampling_follows_the_weights_and_refuses_bad_ones(gpu):
    torch.manual_seed(0)
    weights, fallbacks = torch.tensor([1.0, 0, 3]).repeat(9000, 1).to(gpu), torch.andon.fallbacks()
    shares = weights.multinomial(1).cpu().flatten().bincount() / 9000
    assert_matches(shares, torch.tensor([0.25, 0, 0.75]), 0.02)
    assert shares[1] == 0
    with pytest.raises(RuntimeError, match="weights must be finite"):
        (weights / 0).multinomial(1)
    assert torch.andon.fallbacks() == fallbacks


def test_autocast_narrows_products_and_widens_what_needs_it(gpu):
    x = numbered(4, 4).to(gpu) / 8
    with torch.autocast("andon", torch.bfloat16):
        product = torch.nn.functional.linear(x, x)
        weights = product.softmax(-1)
    assert (product.dtype, weights.dtype) == (torch.bfloat16, torch.float32)
    assert_matches(product.cpu(), (x.cpu() @ x.cpu().T).bfloat16(), 2**-7)


def test_a_few_of_pytorchs_own_samples_agree_with_the_cpu(gpu):
    import device_opinfo

    outcomes = [device_opinfo.run_op(x, gpu, count=1) for x in device_opinfo.all_ops()[::24]]
    assert [line for _, lines in outcomes for line in lines] == []
    assert sum(kinds["native"] for kinds, _ in outcomes) > len(outcomes) / 2
