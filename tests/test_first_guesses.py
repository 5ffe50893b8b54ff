"""What people type before they have read anything leads to a line that runs."""

import shlex
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.conftest import ROOT

X = np.arange(60, dtype=np.float32).reshape(12, 5)


@pytest.fixture(autouse=True)
def files(empty_folder):
    np.save("x.npy", X)
    np.save("y.npy", X + 1)
    X.tofile("x.bin")
    with h5py.File("m.h5", "w") as file:
        file["enc/w"], file["b"] = X, X[0]
    for month in (1, 2):
        shutil.copy(ROOT / f"samples/month_{month}.nc", f"t{month}.nc")


def offered(cli, line):
    first, second = cli.fails(*shlex.split(line)).splitlines()
    assert first.endswith("Did you mean:") and second.startswith("  tensorcli ")
    return second.removeprefix("  tensorcli ")


@pytest.mark.parametrize(
    ("guess", "meant"),
    [
        ("stats x.npy", "inspect x.npy --stats"),
        ("describe m.h5 enc/w", "inspect m.h5:enc/w --stats"),
        ("ls m.h5", "inspect m.h5"),
        ("shape x.npy", "inspect x.npy"),
        ("ncdump -h t1.nc", "inspect t1.nc"),
        ("inspect x.npy --summary", "inspect x.npy --stats"),
        ("hist x.npy --bins 4", "inspect x.npy --bins 4 --histogram"),
        ("x.npy stats", "inspect x.npy --stats"),
        ("--json inspect x.npy", "inspect x.npy --json"),
        ("head x.npy", "print 'x.npy[:10]'"),
        ("head -n 3 x.npy", "print 'x.npy[:3]'"),
        ("tail -2 m.h5:enc/w", "print 'm.h5:enc/w[-2:]'"),
        ("cat x.npy", "print x.npy"),
        ("prnt x.npy", "print x.npy"),
        ("print m.h5 enc/w", "print m.h5:enc/w"),
        ("print m.h5 --key b", "print m.h5:b"),
        ("print x.npy 0:2,1", "print 'x.npy[0:2,1]'"),
        ("show x.npy --slice [3]", "print 'x.npy[3]'"),
        ("print x.npy --csv", "print x.npy --format csv"),
        ("print x.npy --fromat csv", "print x.npy --format csv"),
        ("print x.bin --dtype f32 --shape 12,5", "print x.bin --raw-dtype f32 --raw-shape 12,5"),
        ("print x.npy -o x.csv", "copy x.npy x.csv"),
        ("plot x.npy[0]", "print 'x.npy[0]' --plot"),
        ("convert x.npy x.h5", "copy x.npy x.h5"),
        ("copy x.npy -o z.npy", "copy x.npy z.npy"),
        ("astype x.npy float16", "copy x.npy out.npy --dtype float16"),
        ("transpose x.npy", "transform x.npy -e x.T"),
        ("transpose x.npy z.npy", "transform x.npy -e x.T -o z.npy"),
        ("transpose x.npy 1,0 -o z.npy", "copy x.npy z.npy --transpose 1,0"),
        ("reshape x.npy 6,10", "copy x.npy out.npy --reshape 6,10"),
        ("flatten x.npy z.npy", "copy x.npy z.npy --reshape -1"),
        ("ncks -v temp -d time,0,2 t1.nc z.nc", "copy t1.nc:temp z.nc --isel time=0:3"),
        ("cat x.npy y.npy", "concat x.npy y.npy -o out.npy"),
        ("concat x.npy y.npy z.npy", "concat x.npy y.npy -o z.npy"),
        ("stack x.npy y.npy --out z.npy", "concat x.npy y.npy --stack -o z.npy"),
        ("ncrcat t1.nc t2.nc z.nc", "concat t1.nc t2.nc --axis time -o z.nc"),
        ("mean x.npy", "reduce x.npy --op mean"),
        ("mean x.npy axis=0 keepdims=True", "reduce x.npy --axis 0 --keepdims --op mean"),
        ("nanmax x.npy --dim 1", "reduce x.npy --axis 1 --op max --skip-nan"),
        ("percentile x.npy 99", "reduce x.npy --op quantile --q 0.99"),
        ("reduce x.npy mean", "reduce x.npy --op mean"),
        ("reduce max x.npy 0", "reduce x.npy --op max --axis 0"),
        ("reduce x.npy --mean", "reduce x.npy --op mean"),
        ("ncwa -a lat,lon t1.nc z.nc", "reduce t1.nc --axis lat,lon --op mean -o z.nc"),
        ("cdo monmean t1.nc z.nc", "reduce t1.nc --op mean --resample time=month -o z.nc"),
        ("argsort x.npy", "sort x.npy --indices"),
        ("topk x.npy 3", "sort x.npy --descending --top 3"),
        ("sort -r x.npy", "sort x.npy --descending"),
        ("cumsum x.npy", "scan x.npy"),
        ("sqrt x.npy", "transform x.npy -e 'sqrt(x)'"),
        ("subtract x.npy y.npy z.npy", "transform x.npy y.npy -e 'x - y' -o z.npy"),
        ("transform x.npy 'x * 2'", "transform x.npy -e 'x * 2'"),
        ("zeros 3,4 z.npy", "create z.npy --shape 3,4"),
        ("rm m.h5 b", "remove m.h5:b"),
        ("compare x.npy x.npy --tol 1e-6", "diff x.npy x.npy --atol 1e-6"),
        ("allclose x.npy x.npy", "diff x.npy x.npy --rtol 1e-5 --atol 1e-8"),
        ("isnan m.h5", "check m.h5"),
        ("hist x.npy 4", "inspect x.npy --histogram --bins 4"),
        ("sqrt x.npy y.npy", "transform x.npy -e 'sqrt(x)' -o out.npy"),
        ("zeros 3 4 z.npy", "create z.npy --shape 3,4"),
        ("isel t1.nc:temp time=0", "print t1.nc:temp --isel time=0"),
        ("ncks -d time,-1 t1.nc z.nc", "copy t1.nc z.nc --isel time=-1:"),
        ("ncks -d lat,10.,40. t1.nc z.nc", "copy t1.nc z.nc --sel lat=10..40"),
        ("cdo -timmean t1.nc z.nc", "reduce t1.nc --op mean --axis time --keepdims -o z.nc"),
    ],
)
def test_a_guess_is_answered_with_a_line_that_runs(cli, guess, meant):
    assert offered(cli, guess) == meant
    cli(*shlex.split(meant))


@pytest.mark.parametrize(
    ("guess", "expected"),
    [
        ("mean x.npy axis=0 -o z.npy", X.mean(0)),
        ("transpose x.npy z.npy", X.T),
        ("head -n 3 x.npy z.npy", X[:3]),
        ("hstack x.npy y.npy z.npy", np.hstack([X, X + 1])),
        ("percentile x.npy 25 z.npy", np.percentile(X, 25)),
        ("percentile x.npy q=25 z.npy", np.percentile(X, 25)),
        ("cumsum x.npy 1 z.npy", X.cumsum(1)),
        ("reshape x.npy 6 10 z.npy", X.reshape(6, 10)),
        ("clip x.npy 3 9 z.npy", X.clip(3, 9)),
        ("multiply x.npy 0.5 z.npy", X * 0.5),
        ("maximum x.npy y.npy z.npy", X + 1),
        ("head -n -2 x.npy z.npy", X[:-2]),
        ("tail -n +3 x.npy z.npy", X[2:]),
    ],
)
def test_the_line_does_what_numpy_does(cli, guess, expected):
    cli(*shlex.split(offered(cli, guess)))
    np.testing.assert_array_equal(np.load("z.npy"), expected)


def test_a_file_alone_is_inspected(cli):
    assert cli("m.h5").out == cli("inspect", "m.h5").out
    assert cli.json("m.h5:b", "x.npy", "--stats") == cli.json("inspect", "m.h5:b", "x.npy", "--stats")
    assert "Did you mean x.npy?" in cli.fails("x.nyp")


def test_a_folder_with_a_verbs_name_is_a_verb_only_before_a_file(cli):
    Path("stats").mkdir()
    np.save("stats/inside.npy", X)
    assert "inside" in cli("stats").out
    assert offered(cli, "stats x.npy") == "inspect x.npy --stats"


def test_no_file_that_exists_is_offered_as_the_output(cli):
    np.save("out.npy", X)
    assert offered(cli, "concat x.npy y.npy out.npy") == "concat x.npy y.npy out.npy -o out1.npy"


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate x.npy",
        "stats",
        "concat -o z.npy x.npy absent.npy --axis 0",
        "reduce x.npy y.npy absent.npy --across",
        "print x.npy --dtype f16",
        "mean absent.npy",
        "diff x.npy absent.npy",
        "cdo",
        "round x.npy 2",
        "add x.npy",
        "softmax x.npy axis=0",
        "ncra t1.nc t2.nc z.nc",
    ],
)
def test_nothing_is_offered_that_would_fail_too(cli, line):
    assert "  tensorcli " not in cli.fails(*line.split())


@pytest.mark.parametrize("name", ["it's $HOME; x.npy", "two\nlines.npy", "[bold]`x`.npy"])
def test_a_shell_reads_any_name_back(cli, name):
    np.save(name, X)
    line = offered(cli, shlex.join(["stats", name]))
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True).stdout
    assert words.split("\0")[:-1] == ["inspect", name, "--stats"]


def test_the_first_help_screen_leads_with_examples(cli):
    lines = cli("--help").out.splitlines()
    assert lines[2] == "Examples:" and lines[3].startswith("  tensorcli model.safetensors")
    assert max(map(len, lines)) <= 80
