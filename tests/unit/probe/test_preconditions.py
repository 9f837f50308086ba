"""Where the checks behind ROCm's switches apply. Each that does costs a worker."""

from types import SimpleNamespace
from unittest import mock

import pytest

from rocm_matrix.probe.checks import switches
from rocm_matrix.probe.outcomes import MissingHardware


def ask_gate(monkeypatch, hip, backend):
    monkeypatch.setattr(switches, "torch", SimpleNamespace(version=SimpleNamespace(hip=hip)))
    monkeypatch.setattr(switches, "attention_backend", lambda query: backend)
    return switches.attention_is_gated(mock.Mock(on_gpu=True))


def test_a_rocm_build_that_falls_back_to_math_is_tried_with_the_switch(monkeypatch):
    assert ask_gate(monkeypatch, "7.2", "math") is None


@pytest.mark.parametrize(("hip", "backend"), [("7.2", "flash_attention"), (None, "math")])
def test_other_builds_are_not(monkeypatch, hip, backend):
    with pytest.raises(MissingHardware):
        ask_gate(monkeypatch, hip, backend)
