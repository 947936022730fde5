"""Loads libraries in the order given, and has each compile and run something, twice over.

Andon, lavapipe, llvmlite and Triton each bring an LLVM of their own.
"""

import ctypes
import sys


def use_andon(device="cpu"):
    import numpy as np

    import andon

    square = andon.jit(lambda x: x @ x, device=device)
    assert (square(np.ones((8, 8), np.float32)) == 8).all()
    try:
        square(np.full((8, 8), np.nan, np.float32))
    except andon.GuardError:
        return
    raise AssertionError("no exception came out of the library")


def load_lavapipe():
    """Makes a Vulkan instance, which loads the driver, with no help from Andon."""
    create_info = (ctypes.c_uint64 * 8)(1)
    instance = ctypes.c_void_p()
    vulkan = ctypes.CDLL("libvulkan.so.1")
    assert vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance)) == 0


def use_llvmlite():
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly("define i32 @twice(i32 %x) { %y = add i32 %x, %x\n ret i32 %y }")
    machine = llvm.Target.from_default_triple().create_target_machine()
    with llvm.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        twice = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(engine.get_function_address("twice"))
        assert twice(21) == 42


def use_triton():
    from triton._C.libtriton import ir, llvm

    llvm.init_targets()
    ir.load_dialects(ir.context())


def use_torch():
    import torch

    assert (torch.ones(8, 8) @ torch.ones(8, 8)).sum() == 512


def use_backend():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
    compiled = torch.compile(model, backend="andon", options={"fallback": False})
    torch.testing.assert_close(compiled(torch.ones(2, 4)), model(torch.ones(2, 4)))


STEPS = {
    "andon": use_andon,
    "vulkan": lambda: use_andon("vulkan"),
    "lavapipe": load_lavapipe,
    "llvmlite": use_llvmlite,
    "triton": use_triton,
    "torch": use_torch,
    "backend": use_backend,
    # What a host written in C++ has loaded before any extension.
    "libstdc++": lambda: ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL),
}

if __name__ == "__main__":
    for step in sys.argv[1:] * 2:
        STEPS[step]()
