"""A waivers file is read whole, whichever shells have appended to it."""

import itertools

import pytest

from rocm_matrix.matrix.load import no_matrix, read_waivers
from rocm_matrix.util.errors import UsageError

WAIVER = '\n[[policy.waive]]\ncheck = "gemm"\nreason = "\u00e9\u0a05\u4e00"\nlink = "x"\nexpires = 2999-01-01\n'
AS_ON_WINDOWS = WAIVER.replace("\n", "\r\n")
PIECES = [
    WAIVER.encode(),
    WAIVER.rstrip().encode(),
    AS_ON_WINDOWS.encode("utf-8-sig"),
    AS_ON_WINDOWS.encode("utf-16-le"),
    ("\ufeff" + AS_ON_WINDOWS).encode("utf-16-le"),
]


def test_pieces_in_any_encodings_are_all_read():
    for pieces in itertools.product(PIECES, repeat=2):
        waivers = read_waivers(b"".join(pieces), "waivers.toml", no_matrix())
        assert [waiver.reason for waiver in waivers] == ["\u00e9\u0a05\u4e00"] * 2, pieces


@pytest.mark.parametrize(("ending", "said"), [(b"\xc3(", "not UTF-8"), ("[x\n".encode("utf-16-le"), r"TOML: .*'\[x'")])
def test_a_damaged_file_is_still_refused(ending, said):
    with pytest.raises(UsageError, match=said):
        read_waivers(WAIVER.encode() + ending, "waivers.toml", no_matrix())
