import pytest

from rocm_matrix.results.check_id import CheckId


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("train", CheckId("train")),
        ("train[gpu1]", CheckId("train", None, 1)),
        ("gemm[float16]", CheckId("gemm", "float16")),
        ("gemm[float16,gpu12]", CheckId("gemm", "float16", 12)),
        ("project[pytest:t.test_a[gpu0]]", CheckId("project", "pytest:t.test_a[gpu0]")),
        ("project[pytest:t.test_a[1,2],gpu0]", CheckId("project", "pytest:t.test_a[1,2]", 0)),
    ],
)
def test_the_written_form_reads_and_writes_back(text, parsed):
    assert CheckId.parse(text) == parsed
    assert str(parsed) == text


@pytest.mark.parametrize("typed", ["gemm", "GEMM", "gemm[Float16]", "gemm[gpu1]", "gemm[float16,gpu1]"])
def test_an_omitted_part_matches_all(typed):
    assert CheckId.parse(typed).covers(CheckId("gemm", "float16", 1))


@pytest.mark.parametrize("typed", ["gem", "gemm[float32]", "gemm[float16-odd]", "gemm[float16,gpu0]"])
def test_a_part_that_differs_matches_nothing(typed):
    assert not CheckId.parse(typed).covers(CheckId("gemm", "float16", 1))
