"""Reading options as other tools spell them."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence

from typer.core import TyperOption

from tensorcli.cli.catalog import load_command
from tensorcli.cli.guesses.line import CommandLine, is_address
from tensorcli.core.errors import TensorError
from tensorcli.formats.table import RAW
from tensorcli.kernels.reducers import OPS

# Each of our options, and what people type for it. The first that a command has is taken.
_SPELLINGS = {
    "--axis": "dim dims axes dimension along a",
    "--transpose": "axes order permute a",
    "--reshape": "shape",
    "--output": "o out outfile output-file dest destination to",
    "--overwrite": "O",
    "--dtype": "type astype to-dtype cast",
    "--raw-dtype": "dtype type",
    "--raw-shape": "shape",
    "--raw-offset": "offset skip",
    "--op": "operation func function stat agg method y",
    "--expr": "expression formula eval s",
    "--atol": "tol tolerance eps epsilon abs",
    "--rtol": "rel relative",
    "--skip-nan": "skipna ignore-nan nan",
    "--descending": "reverse desc r",
    "--top": "k topk n",
    "--stats": "stat statistics summary describe mean min max std",
    "--attrs": "attributes metadata meta",
    "--histogram": "hist",
    "--finite": "nan nans inf",
    "--precision": "digits decimals",
    "--threads": "j jobs workers",
    "--all": "full",
    # These are not real options. They become a part of the address, or a selection.
    "--name": "v var variable key dataset tensor name",
    "--index": "slice index",
    "--head": "n head rows lines limit",
    "--tail": "tail",
    "--hyperslab": "d",
}
_NOT_OURS = ("--output", "--name", "--index", "--head", "--tail", "--hyperslab")
# Flags that are a value of one of our options.
_AS_VALUES = {
    **{op: ("--op", op) for op in OPS},
    "avg": ("--op", "mean"),
    "csv": ("--format", "csv"),
    "plain": ("--format", "plain"),
    "gpu": ("--engine", "gpu"),
    "cuda": ("--engine", "gpu"),
    "dask": ("--engine", "dask"),
    "compress": ("--compression", "zstd"),
    "gzip": ("--compression", "gzip"),
    "zstd": ("--compression", "zstd"),
    "half": ("--dtype", "float16"),
    "fp16": ("--dtype", "float16"),
    "bf16": ("--dtype", "bfloat16"),
    "no-color": ("--color", "never"),
}
_OPTION = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.S)
_KEYWORD = re.compile(r"([a-z_]+)=(.+)", re.S)


def _meant(typed: str, known: Mapping[str, TyperOption]) -> tuple[str, str | None] | None:
    """Our option for a name without its dashes, and the value that the name implies."""
    name = typed.replace("_", "-").lower() if len(typed) > 1 else typed
    if own := known.get(f"--{name}") or (len(name) == 1 and known.get(f"-{name}")):
        return max(own.opts, key=len), None
    if name in _AS_VALUES and _AS_VALUES[name][0] in known:
        return _AS_VALUES[name]
    for option, spellings in _SPELLINGS.items():
        if name in spellings.split() and (option in known or option in _NOT_OURS):
            return option, None
    close = difflib.get_close_matches(f"--{name}", known, 1, cutoff=0.8)
    return (close[0], None) if close and len(name) > 1 else None


def _selection(hyperslab: str) -> tuple[str, str]:
    """NCO's `-d time,0,5`: whole numbers are positions, any others coordinates, and both ends count."""
    axis, *ends = hyperslab.split(",")
    if not all(end.removeprefix("-").isdecimal() or not end for end in ends):
        # `10.` would run into the two dots.
        ends = [end.removesuffix(".") for end in ends]
        return "--sel", f"{axis}={'..'.join(ends)}"
    if len(ends) > 1 and ends[1]:
        ends[1] = str(int(ends[1]) + 1 or "")
    if len(ends) == 1:
        # NCO keeps the axis.
        ends.append(str(int(ends[0]) + 1 or ""))
    return "--isel", f"{axis}={':'.join(ends)}"


def _read_word(line: CommandLine, word: str, rest: Iterator[str], known: Mapping[str, TyperOption]) -> None:
    as_option = _OPTION.fullmatch(word)
    # attr's own arguments look like keywords.
    may_be_keyword = line.command != "attr" and not is_address(word)
    spelt = as_option or (_KEYWORD.fullmatch(word) if may_be_keyword else None)
    if spelt and (meant := _meant(spelt[1], known)):
        name, value = meant[0], meant[1] or spelt[2]
        if name in known and known[name].is_flag:
            if (value or "true").lower() not in ("false", "0", "no"):
                line.add(name)
        elif value is None and (value := next(rest, None)) is None:
            raise TensorError(f"{word} has no value")
        else:
            line.options.append(_selection(value) if name == "--hyperslab" else (name, value))
    elif as_option:
        raise TensorError(f"{word} is no option")
    else:
        (line.addresses if is_address(word) else line.loose).append(word)


def read_line(command: str, words: Sequence[str]) -> CommandLine:
    """Parse a guessed line. Raises a TensorError for an option that is like none of the command's."""
    options = (each for each in load_command(command).params if isinstance(each, TyperOption))
    known = {name: each for each in options for name in each.opts}
    if not any(word.startswith("--raw-") or word.lower().endswith(RAW.suffixes) for word in words):
        # Only of a raw file can --dtype mean --raw-dtype.
        known = {name: each for name, each in known.items() if not name.startswith("--raw-")}
    line, rest = CommandLine(command), iter(words)
    for word in rest:
        _read_word(line, word, rest, known)
    return line
