from rocm_matrix.diagnosis.causes import diagnosed, key_line
from rocm_matrix.results.types import Check

FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x5a) on address 0x7f. Reason: Page not present."


def line_of(message, output):
    crashed = Check(name="gemm[float16]", status="failed", message=message, output=output)
    return key_line(diagnosed(crashed, host=None, packages={}, gfx="gfx1151"))


def test_the_line_that_names_the_fault_is_picked_from_the_noise():
    output = f'loading\n{FAULT}\nFatal Python error: Aborted\n  File "x.py", line 1 in f\n'
    assert line_of("crashed with SIGABRT", output) == FAULT


def test_a_line_that_the_message_has_is_not_repeated():
    assert line_of(FAULT, FAULT) == ""


def test_output_that_tells_nothing_gives_no_line():
    assert line_of("crashed with SIGABRT", "loading\nstill loading") == ""
