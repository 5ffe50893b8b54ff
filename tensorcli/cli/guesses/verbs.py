"""The verbs of NumPy, NCO, CDO and the shell, each as the start of one of our command lines."""

import re
import shlex

from tensorcli.kernels.expression import FUNCTIONS
from tensorcli.kernels.reducers import OPS

# An option that ends in `=` takes a loose word, such as the 5 of `topk x.npy 5`, or else its value here.
_VERBS = {
    "inspect": "info ls list tree keys shape dtype size header file open h5ls ncdump ncinfo sinfo",
    "inspect --stats": "stats stat statistics describe summary summarize minmax range infon",
    "inspect --histogram": "hist histogram",
    "inspect --attrs": "attrs attributes meta metadata",
    "print": "show cat dump display get read load echo slice select sel isel index h5dump ncks",
    "print --head= 10": "head",
    "print --tail= 10": "tail",
    "print --plot": "plot",
    "print --heatmap": "heatmap imshow matshow",
    "print --hex": "hex hexdump xxd od",
    "view": "less more browse explore ncview",
    "copy": "convert cp export extract save write astype cast to nccopy h5copy h5repack",
    "copy --compression zstd": "compress",
    "copy --reshape=": "reshape",
    "copy --reshape -1": "flatten ravel",
    "copy --transpose=": "transpose permute t ncpdq",
    "concat": "concatenate join merge combine append",
    "concat --axis 1": "hstack",
    "concat --axis time": "ncrcat mergetime",
    "concat --stack": "stack ncecat",
    "reduce --op mean": "avg average ncwa",
    "reduce --op mean --axis time --keepdims": "ncra",
    "reduce --op mean --across": "ncea nces",
    "reduce --op max": "amax",
    "reduce --op min": "amin",
    "reduce --op std": "stddev stdev",
    "reduce --op var": "variance",
    "reduce --op sum": "total",
    "reduce --op quantile --q=": "quantile quantiles",
    "reduce --op quantile --percent=": "percentile",
    "sort --indices": "argsort",
    "sort --descending --top= 10": "top topk",
    "scan": "cumsum accumulate",
    "scan --op prod": "cumprod",
    "transform": "eval calc compute map apply expr",
    "transform --expr 'x + y'": "add",
    "transform --expr 'x - y'": "sub subtract ncdiff",
    "transform --expr 'x * y'": "mul multiply",
    "transform --expr 'x / y'": "div divide",
    "transform --expr 'x @ y'": "matmul dot",
    "transform --expr 'maximum(x, y)'": "maximum",
    "transform --expr 'minimum(x, y)'": "minimum",
    "transform --expr 'clip(x, y, z)'": "clip",
    "transform --expr 'where(x, y, z)'": "where",
    "transform --expr 'maximum(x, 0)'": "relu",
    "create": "new make generate zeros empty",
    "create --fill ones": "ones",
    "create --fill uniform": "rand random",
    "create --fill gaussian": "randn normal",
    "remove": "rm del delete drop",
    "attr": "ncatted setattr getattr",
    "diff": "compare cmp equal array-equal h5diff nccmp diffn",
    "diff --rtol 1e-5 --atol 1e-8": "allclose isclose",
    "check": "validate verify test isnan isinf isfinite nan nans",
}
# CDO names an operator by what it reduces over, and how: monmean, fldsum.
_CDO_AXES = {
    "tim": "--axis time --keepdims",
    "fld": "--weights area",
    "ens": "--across",
    "day": "--resample time=day",
    "mon": "--resample time=month",
    "seas": "--resample time=season",
    "year": "--resample time=year",
    "yday": "--group-by time.dayofyear",
    "ymon": "--group-by time.month",
    "yseas": "--group-by time.season",
}


def start_for(verb: str) -> list[str] | None:
    """Our command for a verb, and the options that the verb implies."""
    verb = verb.lower().replace("_", "-").removeprefix("np.")
    start = next((line for line, verbs in _VERBS.items() if verb in verbs.split()), None)
    cdo = re.fullmatch(f"({'|'.join(_CDO_AXES)})(mean|std|var)", verb)
    # CDO's sums and extremes of a field are not weighted.
    cdo = cdo or re.fullmatch(f"(?!fld)({'|'.join(_CDO_AXES)})(sum|min|max)", verb)
    if start is None and verb.removeprefix("nan") in OPS:
        start = f"reduce --op {verb[3:]} --skip-nan" if verb.startswith("nan") else f"reduce --op {verb}"
    elif start is None and cdo:
        start = f"reduce --op {cdo[2]} {_CDO_AXES[cdo[1]]}"
    elif start is None and (function := verb.replace("-", "_")) in FUNCTIONS:
        start = f"transform --expr {function}(x)"
    return None if start is None else shlex.split(start)
