"""Files and logs open in the encodings that people save them in."""

import pytest

from rocm_matrix.util.text import decode, decode_log

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
FAILURE = "HIP error: invalid device function\n"


def read_log(data, piece=7):
    pieces = [data[start : start + piece] for start in range(0, len(data), piece)]
    return "".join(decode_log(pieces[0], pieces[1:]))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["", "x", "# 日本語\nwheels = 'C:\\Büro'\n", "\r\n[matrix]\r\n"])
def test_a_file_reads_the_same_in_each_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_stray_bytes_cost_only_themselves():
    assert decode(b"caf\xe9 \xff\x00 open") == "caf\ufffd \ufffd\0 open"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_log_reads_the_same_in_each_encoding(encoding):
    assert read_log(FAILURE.encode(encoding)) == FAILURE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_character_may_be_split_between_two_pieces_of_a_log(encoding):
    assert read_log(("日本語" * 9).encode(encoding)) == "日本語" * 9


@pytest.mark.parametrize("start", [b"\0", b"a\0", b"\0" * 4097, b"\0\xff\xfe", bytes(range(256))], ids=len)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_log_may_begin_with_stray_bytes(start, encoding):
    assert read_log(start + FAILURE.encode(encoding)).endswith(FAILURE)
