import pytest

from rocm_matrix.cell.project.outcomes import read_rates


def read(tmp_path, text, encoding="utf-8"):
    file = tmp_path / "rates.txt"
    file.write_text(text, encoding=encoding)
    return read_rates(file, "python bench.py", 0.0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_of_one_name_are_the_samples_of_one_benchmark(tmp_path, encoding):
    decode, load = read(tmp_path, "decode 40 tokens/s\r\n\nload 1e3 MB/s\ndecode  44.0 tokens/s \n", encoding)
    assert decode.name == "bench[project:decode]"
    assert decode.benchmark.median == 42
    assert decode.benchmark.unit == "tokens/s"
    assert load.benchmark.median == 1000


@pytest.mark.parametrize("text", ["decode fast", "decode 0 tokens/s", "decode nan x", "a 1 x/s\na 2 y/s"])
def test_a_line_that_is_no_rate_is_an_error_that_quotes_it(tmp_path, text):
    (refusal,) = read(tmp_path, text)
    assert refusal.status == "error"
    assert text.splitlines()[-1] in refusal.message
