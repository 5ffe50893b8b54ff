"""Logs of many tensors, Verilog's memory files, and sides of `diff` that do not describe themselves."""

import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

LOG = """boot ok, 80 MHz
A =
1 2 3
4 5 6
took 12 ms
layer 2 output:
shape: [2]
0.5
1.5
C[1][0] = 3
y[0] = 7
C[0][0] = 1, C[0][1] = 2
y[1] = 8
C[1][1] = 4
cycles = 9
bias: 1, 2, 3, 4
w = [[1, 2],
     [3, 4]]
--- gradient (2x2) ---
row 0: 1 2
row 1: 3 4
A =
7 8 9
3 tests passed and none failed
"""
IN_LOG = {
    "A": [[1, 2, 3], [4, 5, 6]],
    "layer 2 output": [0.5, 1.5],
    "C": [[1, 2], [3, 4]],
    "y": [7, 8],
    "bias": [1, 2, 3, 4],
    "w": [[1, 2], [3, 4]],
    "gradient": [[1, 2], [3, 4]],
    "A_2": [7, 8, 9],
}
needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus Verilog is not installed")


def save(text, name):
    Path(name).write_bytes(text.encode())
    return name


def tensors(cli, name):
    cli("copy", name, "out.npz", "--overwrite")
    with np.load("out.npz") as archive:
        return {key: archive[key].tolist() for key in archive}


@pytest.mark.parametrize("page", [1, 40, 1 << 18])
@pytest.mark.parametrize(
    "line",
    [
        *("{}\n", "{}\r\n", "12:01:02.123 -> {}\n", "[   1.250000] \x1b[32m{}\x1b[0m\n", "[info] {}\n"),
        *("I (123) main: {}\n", "2024-01-01 12:00:00,123 INFO {}\n", "[00:00:01.000,000] <inf> main: {}\n"),
    ],
)
def test_each_block_of_a_log_is_a_tensor(cli, monkeypatch, page, line):
    monkeypatch.setattr("tensorcli.formats.text.lines._PAGE_LETTERS", page)
    assert tensors(cli, save("".join(map(line.format, LOG.splitlines())), "uart.log")) == IN_LOG


@pytest.mark.parametrize(
    ("text", "address", "expected"),
    [
        ("boot\nC =\n1 2\n3 4\ndone\n", "a.log:C", [[1, 2], [3, 4]]),
        ("A: 1 2 3\nB: 4 5 6\n", "a.log:B", [4, 5, 6]),
        ("A: 1 2 3\nB: 4 5\n", "a.log:B", [4, 5]),
        ("layer 1 output: 1 2\nlayer 2 output: 3 4\n", "a.log:layer 2 output", [3, 4]),
        ("fc1 = [1, 2, 3]\nfc2 = [4, 5]\n", "a.log:fc2", [4, 5]),
        ("".join(f"frame {at}: {at} 0\n" for at in range(1003)), "a.log[1000:, 0]", [1000, 1001, 1002]),
        ("A =\n0, 1, 2\n4, 5, 6\n", "a.log[0]", [0, 1, 2]),
        ("     [,1] [,2]\n[1,]    1    3\n[2,]    2    4\n", "a.log", [[1, 3], [2, 4]]),
        ("C[1] = 5\nC[3] = 6\n", "a.log", ["nan", 5, "nan", 6]),
        ("C[1] = 3 4\nC[0] = 1 2\n", "a.log:C", [[1, 2], [3, 4]]),
        ("C[0, 1]: 2\nC[0, 0]: 1\n", "a.log:C", [[1, 2]]),
        ("C[0] = 1\nC[0] = 2\n", "a.log:C_2", [2]),
        ("int a[2] = {1, 2};\nfloat b[1] =\n{0.5f};\n", "a.log:b", [0.5]),
        ("step 1 took 5 ms\n" * 70 + "C =\n1 2\n", "a.log:C", [1, 2]),
    ],
)
def test_captions_and_indexes(cli, text, address, expected):
    save(text, "a.log")
    assert cli.json("print", address)["values"] == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A =\n1 2\n3 4\nB =\n1 2\n3 #4\n5 6\n", "line 6"),
        ("A =\n1 2 3\n4 5\nB =\n1\n", "line 3 has 2 values"),
        ("A =\n1 2\n...\n3 4\n", "left out when it was printed"),
        ("C[0] = 1\nC[0][1] = 2\n", "line 2"),
        ("C[0] = 1\nC[1] = ovf\n", "line 2: 'ovf'"),
        ("C[0] = ff\nC[1] = 10\n", "line 1: 'ff'"),
        ("C[0] = 1\nC[1] =", "line 2 has no value"),
        ("C[-1] = 1\nC[0] = 2\n", "negative index"),
        ("y:\n1\n2\novf\n", "line 4: 'ovf'"),
        ("y:\n10 11\nff ee\n", "hexadecimal"),
        ("     [,1]\n[1,]    1\n     [,2]\n[1,]    2\n", "R shows in parts"),
        ("0    1.5\n1    2.5\ndtype: float64\n", "pandas Series"),
        ("C[99999999999] = 1\n", "--memory"),
    ],
)
def test_a_fault_in_a_log_is_not_taken_for_a_caption(cli, text, said):
    assert said in cli.fails("check", save(text, "a.log"))


@pytest.mark.parametrize(
    ("text", "options", "dtype", "expected"),
    [
        ("00\n11\n22\n77\n", "", "uint8", [0, 17, 34, 119]),
        ("// a\r\nDEAD_beef /* b\r\n 77 */ 1\r\n", "", "uint32", [0xDEADBEEF, 1]),
        ("@2 0a0 @0 1 2 @2 3", "", "uint16", [1, 2, 3]),
        ("@1 1x 0Z 05 @5 06", "", "float64", ["nan", "nan", "nan", 5, "nan", 6]),
        ("ff 80 01 02", "--raw-dtype int8 --raw-shape 2,-1", "int8", [[-1, -128], [1, 2]]),
        ("3f80 xxxx", "--raw-dtype bfloat16", "bfloat16", [1, "nan"]),
        ("@40000000 0001 0002", "--raw-offset 2147483648", "uint16", [1, 2]),
    ],
)
def test_hex_words(cli, monkeypatch, text, options, dtype, expected):
    monkeypatch.setattr("tensorcli.formats.text.lines._PAGE_LETTERS", 1)
    monkeypatch.setattr("tensorcli.formats.verilog_hex._BLOCK", 2)
    shown = cli.json("print", save(text, "a.mem"), *options.split())
    assert (shown["dtype"], shown["values"]) == (dtype, expected)


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("00\n1g\n", "", "line 2: '1g'"),
        ("00, 11", "", "line 1: '00,'"),
        ("0x1f 0x20", "", "unknown digit"),
        (":10010000214601360121470136007EFE09D2190140\n", "", "Intel HEX"),
        ("100", "--raw-dtype int8", "too wide"),
        ("0" * 32, "", "32 digits"),
        ("00 /* 11", "", "never closed"),
        ("// nothing\n", "", "no word"),
        ("@40000000 0001", "", "--raw-offset 2147483648"),
        ("ffffffffffffffff x", "", "2^53"),
    ],
)
def test_hex_faults(cli, text, options, said):
    assert said in cli.fails("print", save(text, "a.hex"), *options.split())


def test_integers_with_gaps_are_written_in_their_own_width(cli):
    cli("copy", save("01 xx ff", "a.hex"), "b.hex", "--raw-dtype", "int8")
    assert Path("b.hex").read_text().splitlines()[1:] == ["01", "xx", "ff"]
    cli("copy", "a.hex", "wide.hex", "--dtype", "float64")
    assert Path("wide.hex").read_text().splitlines()[1:3] == ["3ff0000000000000", "x" * 16]
    assert "--dtype" in cli.fails("concat", "a.hex", save("1234 xxxx", "c.hex"), "-o", "d.hex")


def simulate(width, length, statements):
    Path("bench.v").write_text(
        f"module bench; reg [{width - 1}:0] m [0:{length - 1}]; integer i;\n"
        f"initial begin {statements} end endmodule\n"
    )
    subprocess.run(["iverilog", "-o", "bench", "bench.v"], check=True)
    return subprocess.run(["vvp", "bench"], capture_output=True, text=True, check=True).stdout


@needs_icarus
@pytest.mark.parametrize("dtype", ["u1", "i2", ">f4", "f8", "i8", "c8", "f2"])
def test_icarus_loads_our_bits_and_we_read_its_own(cli, small_blocks, dtype):
    dtype = np.dtype(dtype)
    values = np.frombuffer(np.random.default_rng(0).bytes(42 * dtype.itemsize), dtype).reshape(6, 7)
    np.save("a.npy", np.asfortranarray(values))
    small_blocks("copy", "a.npy", "a.hex")
    shown = simulate(
        8 * dtype.itemsize,
        42,
        '$readmemh("a.hex", m); for (i = 0; i < 42; i = i + 1) $display("%0d", m[i]);'
        ' $writememh("b.hex", m);',
    )
    bits = values.astype(dtype.newbyteorder("=")).view(f"u{dtype.itemsize}").ravel().tolist()
    assert list(map(int, shown.split())) == bits
    assert cli.json("print", "b.hex")["values"] == bits
    cli("diff", "b.hex", "a.npy")


@needs_icarus
def test_unknown_words_are_missing_in_both_directions(cli):
    simulate(32, 3, "m[0] = 32'h3fc00000; m[2] = 32'h0000000z; $writememh(\"a.hex\", m);")
    assert "2 of 3 values are missing" in cli("check", "a.hex", code=1).out
    cli("copy", "a.hex", "b.hex", "--raw-dtype", "float32")
    shown = simulate(32, 3, '$readmemh("b.hex", m); $display("%h %h %h", m[0], m[1], m[2]);')
    assert shown.split() == ["3fc00000", "xxxxxxxx", "xxxxxxxx"]


@pytest.mark.parametrize("name", ["a.bin", "a.hex"])
@pytest.mark.parametrize("dtype", ["i1", "f4", ml_dtypes.bfloat16])
def test_diff_describes_a_dump_by_the_other_side(cli, name, dtype):
    from safetensors.numpy import save_file

    values = (np.arange(12).reshape(3, 4) - 5).astype(dtype)
    save_file({"t": values}, "a.safetensors")
    save_file({"t": values[::-1].copy()}, "other.safetensors")
    cli("copy", "a.safetensors", name)
    cli("diff", name, "a.safetensors")
    cli("diff", "a.safetensors:t[1]", f"{name}[1]")
    assert "--raw-shape 3,4" in cli("diff", name, "other.safetensors", code=1).out
    outcome = cli("diff", name, "a.safetensors:t[:2]", code=2 if name == "a.bin" else 1)
    assert ("--raw-shape" in outcome.err) if name == "a.bin" else ("shape" in outcome.out)


@pytest.mark.parametrize(
    ("text", "values", "code"),
    [
        ("0x3f800000 0 0xc0000000", np.float32([1, 0, -2]), 0),
        ("0xff 0x80", np.int8([-1, -128]), 0),
        ("0x3ff0000000000001", np.float64([1 + 2**-52]), 0),
        ("0x10 16", np.float32([16, 16]), 0),
        ("0x1ff", np.int8([-1]), 1),
        ("255", np.int8([-1]), 1),
    ],
)
def test_hex_integers_in_text_are_the_other_sides_bits(cli, text, values, code):
    np.save("a.npy", values)
    cli("diff", save(text, "a.txt"), "a.npy", code=code)
