"""Output that cannot be written."""

import os

from rocm_matrix.cli.streams import ForgivingStream


def test_a_pipe_that_its_reader_has_closed_counts_as_a_lost_reader():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w", encoding="utf-8") as pipe:
        stream = ForgivingStream(pipe)
        assert not stream.lost_its_reader
        print("a line", file=stream, flush=True)
    assert stream.lost_its_reader
