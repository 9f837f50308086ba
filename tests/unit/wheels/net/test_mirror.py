"""Where links lead on a mirror."""

import pytest

from rocm_matrix.wheels.net.urls import Mirror


@pytest.mark.parametrize(
    ("link", "leads_to"),
    [
        ("../a.whl", "http://m/amd/repo.amd.com/rocm/a.whl"),
        ("/rocm/a.whl", "http://m/amd/repo.amd.com/rocm/a.whl"),
        ("/amd/repo.amd.com/rocm/a.whl", "http://m/amd/repo.amd.com/rocm/a.whl"),
        ("https://repo.amd.com/a.whl", "http://m/amd/repo.amd.com/a.whl"),
        ("https://user:secret@elsewhere.example/a.whl", "https://elsewhere.example/a.whl"),
    ],
)
def test_links_on_a_mirror_stay_on_it(link, leads_to):
    mirror = Mirror("http://m/amd", frozenset(["repo.amd.com"]))
    assert mirror.follow("http://m/amd/repo.amd.com/rocm/torch/", link) == leads_to
