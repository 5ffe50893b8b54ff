"""Expressions, beside the NumPy scripts that they replace."""

from jobs import Job, saved

LAYER_NORM = "(x-mean(x,-1,True))/sqrt(var(x,-1,True)+1e-5)"
IN_FLOAT64 = "x, y = (np.load(path).astype(np.float64) for path in ('left.npy', 'right.npy'))"
SOFTMAX = "x = np.load('logits.npy'); e = np.exp(x - x.max({0}, keepdims=True))"

TABLE = [
    Job("transform left.npy right.npy -e x@y -o out.npy", saved("x @ y", IN_FLOAT64), 0.7, tolerance=1e-12),
    *(
        Job(
            f"transform logits.npy -e softmax(x,{axis}) -o out.npy",
            saved(f"e / e.sum({axis}, keepdims=True)", SOFTMAX.format(axis)),
            floor,
            tolerance=1e-4,
        )
        for axis, floor in ((-1, 2), (0, 0.5))
    ),
    Job(
        f"transform logits.npy -e {LAYER_NORM} --keep-dtypes -o out.npy",
        saved(
            "(x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)", path="logits.npy"
        ),
        2,
        tolerance=1e-6,
    ),
]
