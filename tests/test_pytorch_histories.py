"""Checkpoints that keep a long history beside their tensors."""

import numpy as np
import pytest

from tests.format_samples import listing
from tests.opening import open_container
from tests.pytorch_files import Call, save

W, STEPS = np.ones(3, "f4"), range(1100)
FLAT = [{"step": step * 99, "loss": 1 / (1 + step), "phase": "train"} for step in STEPS]
HISTORIES = {
    "flat": (FLAT, FLAT),
    "empty": ([{} for _ in STEPS], [{}] * 1100),
    "by step": (
        {step: {"scores": (np.float64(step), {"a": None})} for step in STEPS},
        {str(step): {"scores": [step, {"a": None}]} for step in STEPS},
    ),
    "by epoch": ([FLAT[:600], FLAT[600:]], [FLAT[:600], FLAT[600:]]),
    "objects": ([Call("argparse.Namespace", state={"n": step}) for step in STEPS], [{"n": n} for n in STEPS]),
    "keys of one spelling": ([{1: 2, "1": 3} for _ in STEPS], [[["1", 2], ["1", 3]]] * 1100),
}


@pytest.mark.parametrize("kind", HISTORIES)
def test_a_long_history_is_one_attribute(kind):
    history, expected = HISTORIES[kind]
    save("x.pt", {"w": W, "history": history, "groups": [{"lr": 0.1}]})
    file = open_container("x.pt")
    assert file.names(file.find("")) == ["w", "groups", "groups/0"]
    assert file.find("").attrs() == {"history": expected}


def test_a_tensor_deep_in_a_history_is_found(cli):
    save("x.pt", {"history": [*FLAT, {"loss": [W * np.nan]}]})
    assert list(listing(cli, "x.pt")) == ["history/1100/loss/0"]
    cli("check", "x.pt", code=1)
    history = open_container("x.pt").find("history")
    assert list(history.attrs().values()) == FLAT


def test_a_history_is_shown_compared_and_copied(cli):
    save("x.pt", {"w": W, "history": FLAT})
    save("y.pt", {"w": W, "history": [*FLAT[:-1], {}]})
    assert len(cli("inspect", "x.pt", "--attrs").out) < 2000
    cli("diff", "x.pt", "x.pt", "--attrs")
    assert "history" in cli("diff", "x.pt", "y.pt", "--attrs", code=1).out
    for output in ("o.h5", "o.safetensors", "o.npz"):
        cli("copy", "x.pt", output)
        cli("diff", "x.pt", output)
