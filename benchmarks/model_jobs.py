"""The jobs on whole models and data sets, and the awkward cases of their operations."""

from jobs import EACH_TENSOR, STATS, Job, numpy_job, saved

# Each tensor in turn, so that a peer needs no more memory than it must.
OPEN = "import ml_dtypes; from safetensors import safe_open; from safetensors.numpy import save_file; "
FIGURES = (
    "a, e = a.astype(np.float32).ravel(), e.ravel(); d = a - e; norm = np.linalg.norm; "
    "result = [abs(d).max(), norm(d) / norm(e), a @ e / (norm(a) * norm(e))]"
)


def each_tensor(paths, body, after=""):
    """A peer that gives `body` each name as `n`, and that tensor of each file as `a`, `e` and `z`."""
    files = ", ".join(f"safe_open('{path}.safetensors', 'np')" for path in paths)
    names = ", ".join("aez"[: len(paths)])
    return (
        f"{OPEN}fs = [{files}]; out = {{}}\n"
        f"for n in sorted(fs[0].keys()): {names}, = (f.get_tensor(n) for f in fs); {body}\n{after}"
    )


def written(paths, expression):
    return each_tensor(paths, f"out[n] = result = {expression}", "save_file(out, 'peer.safetensors')")


LOAD_PT = "import torch; state = torch.load('m0.pt', mmap=True, weights_only=True)\n"
MONTHS = " ".join(f"month_{number}.nc" for number in range(1, 13))

TABLE = [
    Job(
        "diff half.safetensors m0.safetensors --any-dtype --max-rel-l2 0.01",
        each_tensor(["half", "m0"], f"{FIGURES}; print(n, result)"),
        1.5,
        tolerance=1e-3,
    ),
    Job("inspect a.npy --histogram", "result = np.histogram(np.load('a.npy'), 16)[0]", 3, tolerance=1e-6),
    Job(
        "reduce a.npy --op quantile --q 0.5,0.999",
        "result = np.quantile(np.load('a.npy'), [0.5, 0.999])",
        3,
        tolerance=1e-6,
    ),
    Job(
        "inspect half.safetensors --stats",
        each_tensor(["half"], f"x = a.astype(np.float32); {STATS}; print(n, result)"),
        3,
        tolerance=1e-4,
    ),
    Job(
        "inspect many.h5 --stats",
        f"{EACH_TENSOR}\nfor n in range(10000): x = f[f't{{n}}'][...]; {STATS}; print(n, result)",
        1.5,
        "h5py",
        tolerance=1e-4,
    ),
    Job(
        "reduce m0.safetensors m1.safetensors m2.safetensors --across --op mean --keep-dtypes "
        "-o out.safetensors",
        written(["m0", "m1", "m2"], "np.mean([a, e, z], 0)"),
        2,
        "safetensors",
        tolerance=1e-6,
    ),
    Job(
        "inspect m0.pt",
        f"{LOAD_PT}for n, t in state.items(): print(n, t.shape, t.dtype); result = [len(state), *t.shape]",
        7,
        "torch",
    ),
    Job(
        "copy m0.pt out.safetensors --dtype bf16",
        f"{LOAD_PT}from safetensors.torch import save_file; "
        "out = {n: t.bfloat16() for n, t in state.items()}; "
        "save_file(out, 'peer.safetensors'); result = out[max(out)].float().numpy()",
        2,
        "torch",
    ),
    Job(
        "inspect vocabulary.gguf",
        "import gguf; ts = gguf.GGUFReader('vocabulary.gguf').tensors\n"
        "for t in ts: print(t.name, t.shape, t.tensor_type.name); result = [len(ts), *t.shape[::-1]]",
        10,
        "gguf",
        peer_runs=2,
    ),
    Job(
        "inspect q4.gguf --stats",
        "import gguf\nfor t in gguf.GGUFReader('q4.gguf').tensors: "
        f"x = gguf.dequantize(t.data, t.tensor_type); {STATS}; print(t.name, result)",
        2,
        "gguf",
        tolerance=1e-4,
    ),
    Job("copy t.csv out.npy", saved("np.loadtxt('t.csv', delimiter=',')", "pass"), 0.8),
    Job(
        "copy dated.csv out.npy",
        saved("pd.read_csv('dated.csv').iloc[:, 1:].to_numpy()", "import pandas as pd"),
        0.5,
        "pandas",
        tolerance=1e-15,
    ),
    Job(
        "reduce dated.csv --sel date=2001-03 --op mean",
        "import pandas as pd; t = pd.read_csv('dated.csv', index_col=0, parse_dates=True); "
        "result = t.loc['2001-03'].to_numpy().mean()",
        0.5,
        "pandas",
        tolerance=1e-9,
    ),
    Job(
        "reduce year.nc --op mean --axis time -o out.nc",
        "$ ncra -h year.nc peer.nc",
        2,
        "ncra",
        tolerance=1e-6,
    ),
    Job(
        "concat month_*.nc --axis time -o out.nc", f"$ ncrcat -h {MONTHS} peer.nc", 20, "ncrcat", peer_runs=1
    ),
]

PAIR = "a, e = np.load('near.npy'), np.load('q.npy'); "
STEPS = "abs(a.view(np.int32).astype(np.int64) - e.view(np.int32))"


def comparison(options, mismatch, code):
    """A script that is to say what we say must count the failures and find the largest error too."""
    peer = f"{PAIR}bad = np.count_nonzero({mismatch}); print(bad, abs(a - e).max()); result = bad == 0"
    return Job(f"diff near.npy q.npy {options}".strip(), peer, code=code)


CLIFFS = {
    "`diff` with each kind of tolerance, where every value differs": [
        comparison("", "a != e", 1),
        *(comparison(f"--atol {atol}", f"~np.isclose(a, e, 0, {atol})", atol < 1) for atol in (1, 1e-9)),
        *(comparison(f"--rtol {rtol}", f"~np.isclose(a, e, {rtol}, 0)", rtol < 0.1) for rtol in (0.1, 1e-7)),
        *(comparison(f"--ulp {steps}", f"{STEPS} > {steps}", steps == 1) for steps in (1_000_000, 1)),
        *(
            Job(f"diff near.npy q.npy {option} {bound}", f"{PAIR}{FIGURES}; result = {verdict}", code=code)
            for option, bound, verdict, code in (
                ("--max-rel-l2", 0.1, "result[1] <= 0.1", 0),
                ("--max-rel-l2", 1e-6, "result[1] <= 1e-6", 1),
                ("--min-cosine", 0.9, "result[2] >= 0.9", 0),
            )
        ),
    ],
    "absmax, median and quantiles over any axis, and of ties": [
        *(numpy_job(f"reduce q.npy --op absmax --axis {axis}", f"abs(x).max({axis})") for axis in (0, 2, 3)),
        *(
            numpy_job(f"reduce q.npy --op median --axis {axis}", f"np.median(x, {axis})", 1e-6)
            for axis in (0, 2, 3)
        ),
        *(
            numpy_job(f"reduce {name}.npy --op quantile --q 0.5,0.999", "np.quantile(x, [0.5, 0.999])", 1e-6)
            for name in ("sorted", "constant", "few", "int8", "float64")
        ),
        numpy_job("reduce rows.npy --op median --axis 1", "np.median(x, 1)", 1e-6),
        numpy_job(
            "reduce q.npy near.npy q.npy --across --op median", "np.median([x, np.load('near.npy'), x], 0)"
        ),
    ],
    "Whole models, and scales that are tensors": [
        Job(
            "transform m0.safetensors m1.safetensors --expr x-y -o out.safetensors",
            written(["m0", "m1"], "a - e"),
        ),
        Job(
            "concat m0.safetensors m1.safetensors --by-name --axis 1 -o out.safetensors",
            written(["m0", "m1"], "np.concatenate([a, e], 1)"),
        ),
        Job(
            "reduce m0.safetensors --op absmax",
            each_tensor(["m0"], "result = abs(a).max(); print(n, result)"),
        ),
        numpy_job(
            "copy int8.npy --scale channels.npy --scale-axis 1 --dtype f32",
            "x * np.load('channels.npy')[:, None, None]",
            1e-6,
        ),
        numpy_job(
            "copy int8.npy --scale blocks.npy --scale-block 32 --dtype f32",
            "(x.reshape(64, 64, 128, 4, 32) * np.load('blocks.npy')[..., None]).reshape(x.shape)",
            1e-6,
        ),
        numpy_job(
            "copy q.npy --to-scale channels.npy --scale-axis 1 --dtype int8 --round even",
            "np.rint(x / np.load('channels.npy')[:, None, None].astype(float)).clip(-128, 127).astype('i1')",
        ),
    ],
}

# Failing comparisons of 1 GiB: the command that makes ACTUAL. Hints may add half to their time.
HINTED = [
    "copy a.npy out.npy --transpose 0,1,3,2",
    "transform a.npy --expr 2*x+1 -o out.npy",
    "create out.npy --shape 256,64,128,128 --fill gaussian",
]
