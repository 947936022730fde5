"""The example of the C API, which the build compiles as C."""

import subprocess


def test_the_c_example_runs_and_reads_a_guard_report():
    run = subprocess.run(["example_softmax_c"], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == [
        "0.25 0.25 0.25 0.25",
        "0.50 0.50 0.00 0.00",
        "NaN made by softmax on line 2, in row 1",
    ]
