"""NumPy's AVX-512 code is turned off on Zen 4, in our own process alone."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tensorcli.core import cpu_features
from tests.cpu_descriptions import DESCRIPTIONS, describe_cpu

# The command line, which says in place of running a command what NumPy has found.
PROGRAM = """
import sys
from tensorcli.core import cpu_features
cpu_features._CPU_INFO = sys.argv[1]
cpu_features._AVX512 += " " + sys.argv[2]

def main(*arguments):
    import numpy
    print("loaded", *numpy.show_config(mode="dicts")["SIMD Extensions"].get("found", ()))
    return 0

sys.modules["tensorcli.cli.app"] = sys.modules[__name__]
from tensorcli.__main__ import run
run()
"""
SIMD = np.show_config(mode="dicts")["SIMD Extensions"]


def features_in_use(description, also_disabled=""):
    done = subprocess.run([sys.executable, "-c", PROGRAM, description, also_disabled], capture_output=True)
    assert (done.returncode, done.stderr, done.stdout[:6]) == (0, b"", b"loaded")
    return done.stdout.decode().split()[1:]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_only_zen_4_is_singled_out(monkeypatch, name):
    describe_cpu(monkeypatch, name)
    assert bool(cpu_features.numpy_settings()) == name.startswith("Zen 4")


def test_a_system_with_no_description(monkeypatch):
    os.remove(describe_cpu(monkeypatch, "Zen 4"))
    assert cpu_features.numpy_settings() == {}


@pytest.mark.parametrize("variable", [cpu_features.DISABLED_FEATURES, "NPY_ENABLE_CPU_FEATURES"])
def test_the_users_own_choice_stands(monkeypatch, variable):
    describe_cpu(monkeypatch, "Zen 4")
    monkeypatch.setenv(variable, "")
    assert cpu_features.numpy_settings() == {}


@pytest.mark.skipif("AVX512_ICL" not in SIMD.get("found", ()), reason="this processor has no AVX-512")
def test_the_command_line_loads_numpy_without_avx512(monkeypatch):
    assert "AVX512_ICL" in features_in_use(describe_cpu(monkeypatch, "Zen 5"))
    found = features_in_use(describe_cpu(monkeypatch, "Zen 4"))
    assert found and not [name for name in found if name.startswith(("AVX512", "X86_V4"))]


def test_a_numpy_that_needs_the_features_is_loaded_with_them(monkeypatch):
    features_in_use(describe_cpu(monkeypatch, "Zen 4"), SIMD["baseline"][0])


def test_a_program_that_calls_tensorcli_is_left_alone(cli, monkeypatch):
    describe_cpu(monkeypatch, "Zen 4")
    np.save("x.npy", np.arange(3))
    cli("sort", "x.npy")
    assert cpu_features.DISABLED_FEATURES not in os.environ
