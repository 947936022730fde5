"""Andon in a Python process that is interrupted, forks, or has its threads bound by OpenMP."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import andon


@contextlib.contextmanager
def alarm(handler):
    """Has `handler` called once a signal has come, 20 ms from now."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def products(count):
    graph = andon.Graph()
    x = y = graph.input("x", andon.f32, ["n", "n"])
    for _ in range(count):
        y = y @ x
    graph.output("y", y)
    return andon.compile(graph, device="cpu", threads=1)


def test_an_interrupt_stops_a_call_before_its_last_kernel():
    chain = products(400)
    x = np.eye(1024, dtype=np.float32)
    chain.plan(x=x)  # This compiles.
    y = np.full_like(x, 7)
    with alarm(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        chain.run([x], [y])
    assert (y == 7).all()
    small = np.eye(8, dtype=np.float32)
    np.testing.assert_array_equal(chain.run([small])[0], small)


def test_a_handler_that_returns_may_call_andon_and_the_call_goes_on():
    chain = products(200)
    x, small = np.eye(512, dtype=np.float32), np.eye(8, dtype=np.float32)
    chain.plan(x=x)
    y = np.full_like(x, 7)
    seen = []
    with alarm(lambda *_: seen.append((y[0, 0], chain.run([small])[0][0, 0]))):
        chain.run([x], [y])
    assert seen == [(7, 1)]
    np.testing.assert_array_equal(y, x)


def test_an_interrupt_stops_a_compile_before_its_last_kernel(monkeypatch):
    monkeypatch.setenv("ANDON_CACHE_DIR", "off")
    count = 60
    graph = andon.Graph()
    x = graph.input("x", andon.f32, ["n", 3])
    for i in range(count):
        x = andon.cumsum(x * 0 + (i + 0.25), 0)
    graph.output("y", x)
    executable = andon.compile(graph, device="cpu", threads=2)
    ones = np.ones((1, 3), np.float32)
    before = andon.statistics().kernels_compiled
    with alarm(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        executable.run([ones])
    interrupted = andon.statistics().kernels_compiled
    assert interrupted - before < count
    np.testing.assert_array_equal(executable.run([ones])[0], ones * (count - 0.75))
    assert andon.statistics().kernels_compiled > interrupted


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_function_is_traced_can_trace_it():
    tracing, forked = threading.Event(), threading.Event()

    @andon.jit(device="cpu")
    def double(x):
        if x.shape[0] == 2:
            tracing.set()
            forked.wait()
        return x * 2

    thread = threading.Thread(target=double, args=[np.ones(2, np.float32)])
    thread.start()
    tracing.wait()
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            os._exit(int(double(np.ones(3, np.float32)).sum()))
        finally:
            os._exit(1)
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


# It prints the affinities of the main thread and of Andon's workers.
AFFINITIES = """
import ctypes, json, os, pathlib, sys
os.sched_setaffinity(0, json.loads(sys.argv[1]))
def gnu():
    bind(os.path.join(sys.prefix, "lib", "libgomp.so.1.0.0"))
def llvm():
    bind(os.path.join(sys.prefix, "lib", "libomp.so"))
def bind(path):
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    ctypes.CDLL(path).GOMP_parallel(work, None, 2, 0)
def pytorch():
    import torch
    torch.ones(1 << 20).sum()
exec(sys.argv[2])
x = andon.Tensor.full(andon.f32, [1024, 1024], 1)
assert andon.jit(lambda x: x @ x, device="cpu")(x)[0, 0].numpy() == 1024
while True:  # A worker names itself when it first runs.
    tasks = list(pathlib.Path("/proc/self/task").iterdir())
    if all((task / "stat").read_text().split()[2] not in "RD" or int(task.name) == os.getpid()
           for task in tasks):
        break
workers = [int(task.name) for task in tasks if (task / "comm").read_text() == "andon\\n"]
print(json.dumps([sorted(os.sched_getaffinity(task)) for task in [0, *workers]]))
"""


def affinities(cores, program, **variables):
    environment = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    command = [sys.executable, "-c", AFFINITIES, json.dumps(cores), program]
    run = subprocess.run(command, env=environment | variables, capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode()
    main, *workers = json.loads(run.stdout)
    return main, workers


@pytest.fixture
def two_cores():
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2 or affinities(cores, "import andon")[1] != [cores]:
        pytest.skip("the process may use only one core")
    return cores


@pytest.mark.parametrize(
    ("program", "variable", "value"),
    [
        ("gnu(); import andon", "OMP_PROC_BIND", "close"),
        ("import andon; gnu()", "GOMP_CPU_AFFINITY", "{} {}"),
        ("llvm(); import andon", "KMP_AFFINITY", "granularity=fine,compact"),
        ("import andon; llvm()", "OMP_PLACES", "threads"),
        pytest.param("pytorch(); import andon", "OMP_PLACES", "threads", marks=pytest.mark.full),
        pytest.param("import andon; pytorch()", "OMP_PLACES", "threads", marks=pytest.mark.full),
    ],
)
def test_workers_spread_though_openmp_binds_the_main_thread(two_cores, program, variable, value):
    main, workers = affinities(two_cores, program, **{variable: value.format(*two_cores)})
    assert len(main) == 1
    assert workers == [two_cores]


def test_a_deliberate_affinity_is_respected(two_cores):
    last = two_cores[1:]
    assert affinities(last, "gnu(); import andon", OMP_PROC_BIND="close") == (last, [])
    later = f"gnu(); import andon; os.sched_setaffinity(0, {last})"
    assert affinities(two_cores, later, OMP_PROC_BIND="close") == (last, [])
