"""The jobs to time: our command, and the plain script that does the same."""

from typing import NamedTuple


class Job(NamedTuple):
    ours: str
    # Python that leaves its answer in `result`, or a command line after "$ ".
    peer: str
    # The least that the peer's time over ours should be.
    floor: float = 0.5
    peer_name: str = "NumPy"
    peer_runs: int | None = None
    # How far the answers may differ, relative to the largest; 0 is exactly.
    tolerance: float = 0
    # Our exit code.
    code: int = 0


def saved(expression, peer="x = np.load({path!r})", path=""):
    return f"{peer.format(path=path)}; result = {expression}; np.save('peer.npy', result)"


STATS = (
    "result = [x.min(), x.max(), x.mean(), x.std(), np.count_nonzero(np.isnan(x)), "
    "np.count_nonzero(np.isinf(x)), np.count_nonzero(x)]"
)
MEAN = "result = x.mean((0, 2, 3), np.float64)"
SORT = "result = np.load('a.npy').reshape(-1); result.sort(); np.save('peer.npy', result)"
READ_H5 = "import h5py; x = h5py.File({path!r})['t'][...]"
WRITE_H5 = "f = h5py.File('peer.h5', 'w'); f.create_dataset('t', data=result, {}); f.close()"
Z_STORAGE = "chunks=(1, 16, 128, 128), shuffle=True"
READ_Z = READ_H5.format(path="z.h5")

TABLE = [
    Job("inspect m.npy --json", "result = [1, 2048, 1024]", 0.5, "`import numpy`"),
    Job("inspect a.npy --stats", f"x = np.load('a.npy'); {STATS}", 2.5, tolerance=1e-4),
    Job("inspect a16.npy --stats", f"x = np.load('a16.npy').astype(np.float32); {STATS}", 2, tolerance=1e-4),
    Job(
        "reduce a.npy --op mean --axis 0,2,3",
        f"x = np.load('a.npy', mmap_mode='r'); {MEAN}",
        0.9,
        "NumPy, mapped",
        tolerance=1e-9,
    ),
    Job("reduce z.h5 --op mean --axis 0,2,3", f"{READ_Z}; {MEAN}", 2.5, "h5py", tolerance=1e-9),
    Job(
        "reduce z.h5 --op mean --axis 0,2,3",
        f"import hidefix; x = hidefix.Index('z.h5')['t'][()]; {MEAN}",
        1.4,
        "hidefix",
        tolerance=1e-9,
    ),
    Job("concat a.npy b.npy -o out.npy", saved("np.concatenate([x, np.load('b.npy')])", path="a.npy"), 1.2),
    Job(
        "concat z.h5 z.h5 -o out.h5",
        f"{READ_Z}; result = np.concatenate([x, h5py.File('z.h5')['t'][...]]); "
        + WRITE_H5.format(f"{Z_STORAGE}, compression='gzip'"),
        30,
        "h5py",
        peer_runs=1,
    ),
    Job("sort a.npy --flat -o out.npy", SORT, 1.0),
    Job("sort a.npy --flat -o out.npy --memory 256M", SORT, 0.5, "NumPy, in memory"),
    Job(
        "sort a.npy[:16] --flat --indices -o out.npy",
        saved("np.argsort(np.load('a.npy', mmap_mode='r')[:16], None, kind='stable')", "pass"),
        6,
    ),
    Job("diff a.h5 b.h5 --rtol 1e-5", "$ h5diff -p 1e-5 a.h5 b.h5", 4, "h5diff"),
    Job(
        "diff a.npy b.npy --rtol 1e-5", "result = np.allclose(np.load('a.npy'), np.load('b.npy'), 1e-5, 0)", 2
    ),
    Job("print m.npy --format plain", "$ h5dump m.h5", 1.5, "h5dump"),
]

# (command, the files that it reads, how many times as long as only reading them it may take, its exit code).
# With no files, the limit is `import numpy`.
LIMITS = [
    ("inspect m.npy --json", "", 1.5, 0),
    ("inspect a.npy --stats", "a.npy", 1.7, 0),
    ("inspect half.safetensors --stats", "half.safetensors", 1.8, 0),
    (
        "diff half.safetensors m0.safetensors --any-dtype --max-rel-l2 0.01",
        "half.safetensors m0.safetensors",
        2.2,
        0,
    ),
    ("diff scaled.npy a.npy --rtol 1e-5", "a.npy scaled.npy", 4, 1),
    ("inspect a.npy --histogram", "a.npy", 2.5, 0),
    ("reduce a.npy --op quantile --q 0.5,0.999", "a.npy", 4, 0),
]

REDUCTIONS = {
    **{op: f"x.{op}({{}}, dtype=np.float64)" for op in ("sum", "prod", "mean")},
    **{op: f"x.{op}({{}})" for op in ("min", "max", "var", "std", "argmin", "argmax", "any", "all")},
    "norm": "np.linalg.norm(x, axis={})",
    "count-nonzero": "np.count_nonzero(x, {})",
}


def numpy_job(words, expression, tolerance=0.0):
    path = words.split()[1].partition("[")[0]
    load = READ_H5 if path.endswith(".h5") else "x = np.load({path!r})"
    if path == "bfloat16.npy":
        words, load = f"{words} --view bf16", f"import ml_dtypes; {load}.view(ml_dtypes.bfloat16)"
    output = " out.npy" if words.startswith("copy") else " -o out.npy"
    return Job(
        words + output,
        saved(expression, load, path),
        peer_name="h5py" if path.endswith(".h5") else "NumPy",
        tolerance=tolerance,
    )


def reduction(path, op, axis):
    # NumPy's float32 variance and norm drift over long axes.
    return numpy_job(
        f"reduce {path} --op {op} --axis {axis}",
        REDUCTIONS[op].format(axis),
        1e-3 if op in ("var", "std", "norm") else 1e-9,
    )


def recompression(codec, option):
    read, write = READ_H5.format(path="small-z.h5"), WRITE_H5.format(f"{Z_STORAGE}, {option}")
    peer = f"import hdf5plugin; {read}; result = x; {write}"
    return Job(f"copy small-z.h5 out.h5 --compression {codec}", peer, peer_name="h5py")


EACH_TENSOR = "import h5py; f = h5py.File('many.h5'); "
EACH_FILE = "xs = [np.load(f'many/f{n}.npy') for n in range(2000)]; "
CLIFFS = {
    "Every reduction over the first, a middle and the last axis": [
        reduction("q.npy", op, axis) for op in REDUCTIONS for axis in (0, 2, 3)
    ],
    "Shapes (100000000, 2) and (2, 100000000)": [
        *(
            reduction(path, op, axis)
            for path in ("tall.npy", "wide.npy")
            for op in ("sum", "max")
            for axis in (0, 1)
        ),
        reduction("wide.npy", "std", 0),
        numpy_job("scan tall.npy --axis 0", "x.cumsum(0, np.float64).astype(np.float32)", 1e-6),
        numpy_job("sort tall.npy[:30000000] --axis 0", "np.sort(x[:30000000], 0)"),
        numpy_job("copy tall.npy[:,0]", "x[:, 0].copy()"),
        numpy_job("copy wide.npy --transpose 1,0", "x.T.copy()"),
    ],
    "Fortran order, big-endian, strides, transposes, last-axis concat": [
        *(reduction(path, "sum", axis) for path in ("fortran.npy", "big.npy") for axis in (0, 3)),
        numpy_job("copy fortran.npy", "np.ascontiguousarray(x)"),
        numpy_job("scan fortran.npy", "x.cumsum(-1)", 1e-5),
        numpy_job("sort fortran.npy", "np.sort(x)"),
        numpy_job("copy big.npy --dtype f32", "x.astype(np.float32)"),
        numpy_job("copy q.npy[:,::2,:,::3]", "x[:, ::2, :, ::3].copy()"),
        numpy_job("copy q.npy[::-1,:,:,::-1]", "x[::-1, :, :, ::-1].copy()"),
        numpy_job("copy square.npy --transpose 1,0", "x.T.copy()"),
        numpy_job("copy q.npy --transpose 0,2,3,1", "x.transpose(0, 2, 3, 1).copy()"),
        numpy_job("concat q.npy q.npy --axis -1", "np.concatenate([x, np.load('q.npy')], -1)"),
    ],
    "Chunks across the work, tiny chunks, recompression": [
        reduction("columns.h5", "sum", 1),
        numpy_job("copy columns.h5", "x"),
        numpy_job("copy planes.h5", "x"),
        numpy_job("scan planes.h5 --axis 0", "x.cumsum(0, np.float64).astype(np.float32)", 1e-6),
        Job(
            "copy planes.npy out.h5 --chunks 1024,1024,1",
            "import h5py; result = np.load('planes.npy'); " + WRITE_H5.format("chunks=(1024, 1024, 1)"),
            peer_name="h5py",
        ),
        numpy_job("sort columns.h5", "np.sort(x)"),
        numpy_job("scan columns.h5", "x.cumsum(1, np.float64).astype(np.float32)", 1e-6),
        *(
            job
            for path in ("tiny.h5", "tiny-gzip.h5")
            for job in (reduction(path, "sum", 0), numpy_job(f"copy {path}", "x"))
        ),
        recompression("gzip:6", "compression='gzip', compression_opts=6"),
        recompression("zstd", "**hdf5plugin.Zstd()"),
    ],
    "Sorts of short rows, sorted, constant and few-valued data, `--top`": [
        *(numpy_job(f"sort {name}.npy", "np.sort(x)") for name in ("rows", "q", "sorted", "constant", "few")),
        numpy_job("sort q.npy --axis 0", "np.sort(x, 0)"),
        numpy_job("sort q.npy --flat --top 10", "np.sort(np.partition(x, 10, None)[:10])"),
        numpy_job("sort sorted.npy --descending --top 10", "np.sort(np.partition(x, -10)[-10:])[::-1]"),
    ],
    "`scan` and `transform`": [
        *(numpy_job(f"scan q.npy --axis {axis}", f"x.cumsum({axis})", 1e-5) for axis in (0, 2, 3)),
        numpy_job("scan q.npy --flat", "x.cumsum(dtype=np.float64).astype(np.float32)", 1e-6),
        numpy_job("scan q.npy --op max", "np.maximum.accumulate(x, -1)"),
        numpy_job("transform q.npy --expr -x", "-x"),
        numpy_job("transform q.npy --expr where(x>0,x,0.1*x)", "np.where(x > 0, x, 0.1 * x)"),
        numpy_job("transform q.npy --expr tanh(x)*2+1", "np.tanh(x) * 2 + 1"),
    ],
    "int8, float64 and bfloat16": [
        *(
            reduction(f"{name}.npy", op, 0)
            for name in ("int8", "float64", "bfloat16")
            for op in ("mean", "argmax")
        ),
        *(numpy_job(f"sort {name}.npy --flat", "np.sort(x, None)") for name in ("int8", "float64")),
        numpy_job("sort bfloat16.npy --flat", "np.sort(x.astype(np.float32), None).astype(x.dtype)"),
        numpy_job("scan int8.npy", "x.cumsum(-1)"),
        numpy_job("transform int8.npy --expr abs(x-3)", "abs(x.astype(np.int64) - 3)"),
        numpy_job("transform bfloat16.npy --expr 2*x", "2 * x.astype(np.float32)"),
        numpy_job("copy float64.npy --dtype f32", "x.astype(np.float32)"),
        *(
            Job(f"inspect {name}.npy --stats", f"x = np.load('{name}.npy'); {STATS}", tolerance=1e-9)
            for name in ("int8", "float64")
        ),
    ],
    "10,000 small tensors, 2,000 small files": [
        Job(
            "inspect many.h5",
            f"{EACH_TENSOR}f.visititems(lambda n, d: print(n, d.shape, d.dtype, d.chunks, d.compression)); "
            "result = [len(f), *f['t9999'].shape]",
            peer_name="h5py",
        ),
        Job(
            "inspect many.h5 --stats",
            f"{EACH_TENSOR}\nfor n in range(10000): x = f[f't{{n}}'][...]; {STATS}; print(n, result)",
            peer_name="h5py",
            tolerance=1e-4,
        ),
        Job(
            "check many.h5",
            f"{EACH_TENSOR}result = all(np.isfinite(d[...]).all() for d in f.values())",
            peer_name="h5py",
        ),
        Job(
            "diff many.h5 many.h5",
            f"{EACH_TENSOR}g = h5py.File('many.h5'); "
            "result = all(np.array_equal(f[n][...], g[n][...]) for n in f)",
            peer_name="h5py",
        ),
        Job(
            "copy many.h5 out.h5 --dtype f16",
            f"{EACH_TENSOR}g = h5py.File('peer.h5', 'w')\n"
            "for n in range(10000): g[f't{n}'] = result = f[f't{n}'][...].astype(np.float16)\ng.close()",
            peer_name="h5py",
        ),
        Job(
            "concat many/*.npy -o out.npy",
            saved("np.concatenate(xs)", EACH_FILE.replace("{n}", "{{n}}") + "pass"),
        ),
        Job(
            "inspect many/*.npy --stats", f"{EACH_FILE}\nfor x in xs: {STATS}; print(result)", tolerance=1e-4
        ),
    ],
}

# Each runs on X = a.npy and on X = ten.npy: (command, how many times as long it may take, MiB of memory).
GROWTH = [
    ("inspect X", 1.5, 250),
    ("print X", 1.5, 250),
    ("inspect X --stats", 12, 250),
    ("reduce X --op std --axis 0", 12, 250),
    ("check X", 12, 250),
    ("diff X X", 12, 250),
    ("copy X out.h5", 12, 250),
    ("concat X[:,:32] X[:,32:] --axis 1 -o out.npy", 12, 250),
    ("scan X --flat -o out.npy", 12, 250),
    ("transform X --expr 2*x+1 -o out.npy", 12, 250),
    ("inspect X --histogram", 12, 250),
    ("reduce X --op quantile --q 0.5,0.999 --memory 64M", 12, 250),
    ("reduce X --op absmax --axis 0", 12, 250),
    ("reduce X X --across --op mean --keep-dtypes -o out.npy", 12, 250),
    ("diff X[1:] X[:-1] --max-rel-l2 2", 12, 250),
    ("sort X --flat --memory 256M -o out.npy", 15, 406),
]
# The same for X = 2,000 small tensors and X = 20,000.
GROWTH_IN_TENSORS = [
    ("inspect X", 12, 250),
    ("inspect X --stats", 12, 250),
    ("reduce X --op absmax", 12, 250),
    ("diff X X --table", 12, 250),
    ("copy X out.safetensors --rename s/^layers/h/ --dtype bf16", 12, 250),
    ("transform X X --expr x-y -o out.safetensors", 12, 250),
    ("reduce X X --across --op mean --keep-dtypes -o out.safetensors", 12, 250),
    ("concat X X --by-name -o out.safetensors", 12, 250),
]
# On 1 GiB only: (command, the command that prepares for it, its exit code). Each may take 250 MiB.
MEMORY = [
    ("create out.npy --shape 256,64,128,128 --fill gaussian", None, 0),
    ("copy b.npy out.npy --add", "copy a.npy out.npy", 0),
    ("diff a.npy out.npy", "transform a.npy --expr x+1 -o out.npy", 1),
    ("check a.npy --min 100", None, 1),
]
ON_DASK = [
    "reduce m.npy",
    "inspect a.npy --stats",
    "reduce z.h5 --op mean --axis 0,2,3",
    "sort a.npy --flat -o out.npy",
]
