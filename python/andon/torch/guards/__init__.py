"""Guards for a whole PyTorch program, in which Andon's graphs alternate with PyTorch's ops.

A call raises an alarm cheaply (`checks`), and sometimes falsely. `monitor` then looks at the
results themselves, and `diagnosis` follows a bad one back to its origin.
"""
