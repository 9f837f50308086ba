"""Which companions go with a torch, by the shipped catalog."""

import pytest

from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.matrix.pairing import Partners, is_optional, is_paired, partners


def partners_of(torch, name, offered, torches=()):
    return partners(load_catalog(), torch, name, offered, [torch, *torches])


def test_the_table_gives_the_series_and_the_newest_final_version_comes_first():
    offered = ["0.23.0", "0.24.0", "0.24.2a0", "0.24.1", "0.25.0"]
    assert partners_of("2.9.1", "torchvision", offered) == Partners(["0.24.1", "0.24.0", "0.24.2a0"])


def test_a_known_set_overrules_the_table():
    offered = ["0.23.0+rocm7.0.0.git824e8c87", "0.24.0+rocm7.0.0.gitf52c4f1a"]
    assert partners_of("2.8.0+rocm7.0.0.git64359f59", "torchvision", offered).versions[0] == offered[1]


def test_a_file_that_is_known_not_to_work_is_never_offered():
    offered = ["0.25.0+rocm7.2.0.gitaa35ca19"]
    assert partners_of("2.10.0+rocm7.2.0.lw.gitb6ee5fde", "torchvision", offered).versions == []


def test_a_known_series_without_its_companion_gets_no_guess():
    assert partners_of("2.9.1", "torchvision", ["0.25.0"]) == Partners([])


@pytest.mark.parametrize(("torch", "expected"), [("2.19.0", "0.33.0"), ("2.18.0", "0.32.1")])
def test_unknown_series_share_out_by_rank_what_no_known_torch_claims(torch, expected):
    found = partners_of(torch, "torchvision", ["0.29.2", "0.32.1", "0.33.0"], ["2.15.0", "2.18.0", "2.19.0"])
    assert found == Partners([expected], guessed=True)


def test_one_torchaudio_serves_several_unknown_series():
    assert partners_of("2.18.0", "torchaudio", ["2.12.0"], ["2.19.0"]).versions == ["2.12.0"]


@pytest.mark.parametrize(
    ("torch", "vision", "expected"),
    [("2.9.1", "0.24.0", True), ("2.9.1", "0.25.0", False), ("2.9.0a0", "0.25.0", None), ("2.19.0", "0.33.0", None)],
)
def test_only_a_release_in_the_table_can_be_called_mismatched(torch, vision, expected):
    assert is_paired(load_catalog(), torch, "torchvision", vision) is expected


@pytest.mark.parametrize(
    ("torch", "name", "expected"),
    [("2.9.1", "torchaudio", False), ("2.12.0a0+rocm7.13", "torchaudio", True), ("2.14.0", "torchvision", False)],
)
def test_only_torchaudio_is_optional_and_only_from_torch_212(torch, name, expected):
    assert is_optional(load_catalog(), torch, name) is expected
