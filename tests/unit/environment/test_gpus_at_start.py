"""Finding the tested GPUs again in a list that has changed."""

import os
import sys

import pytest

from rocm_matrix.environment import startup_hook
from rocm_matrix.environment.at_start import gpus

INTEGRATED, CARD, TWIN = "100306 0 0:256", "110000 77 0:512", "110000 88 0:768"


@pytest.mark.parametrize(
    ("chosen", "then", "now", "expected"),
    [
        ([CARD], [INTEGRATED, CARD], [CARD], {}),
        ([CARD], [CARD], [INTEGRATED, CARD], {"HIP_VISIBLE_DEVICES": "1"}),
        ([TWIN], [CARD, TWIN], ["110000 88 0:512", "110000 77 0:768"], {"HIP_VISIBLE_DEVICES": "0"}),
        ([CARD], [INTEGRATED, CARD], [INTEGRATED, TWIN, CARD], {"HIP_VISIBLE_DEVICES": "2,1"}),
        ([CARD], [INTEGRATED, CARD], [INTEGRATED], None),
    ],
)
def test_they_are_found_by_target_and_serial_number(chosen, then, now, expected):
    assert gpus.find_again(chosen, then, now) == expected


@pytest.mark.parametrize(("adapters", "expected"), [(["card", "integrated"], None), (["card"], {})])
def test_on_windows_torch_is_asked_only_once_the_adapters_have_changed(monkeypatch, adapters, expected):
    choices = []
    monkeypatch.setattr(gpus, "windows_adapters", lambda: adapters)
    monkeypatch.setattr(gpus, "ask_torch", lambda _: ["gfx1100"])
    monkeypatch.setattr(gpus, "choose", choices.append)
    monkeypatch.setattr(startup_hook.torch_import, "watch_torch", lambda before: before(None))
    tested = {"root": None, "listed": ["card", "integrated"], "chosen": ["gfx1100"]}
    startup_hook._follow_the_gpus(os.curdir, tested)
    assert choices == ([] if expected is None else [expected])


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_windows_lists_its_adapters():
    assert all("VEN_1002" in adapter.upper() for adapter in gpus.windows_adapters())
