"""Reading numbers from text, however they were saved."""

import json
import random
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorcli.core.disk import Scratch
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.core.regions import whole
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.files import Files
from tensorcli.formats.text import lines
from tests.mutations import mutations

NAN, INF = np.nan, np.inf
TABLE = np.array([[1.5, -2, 3], [4, 5.25, 6]])
INTEGERS = np.array([[1, 2, 3], [4, 5, 6]])


def save(text, name):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def read(cli, text, name):
    """The values, and the notes."""
    notes = cli("copy", save(text, name), "out.npy", "--force").err
    return np.load("out.npy"), notes


def node_of(text, name="a.txt"):
    return Files(ReadOptions(), 1 << 28, Scratch(".")).open(save(text, name)).find("")


def values_of(node):
    return node.open().load(whole(node.shape))


def same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


@pytest.fixture(params=[1, 1 << 18], ids=["a line at a time", "whole"])
def any_page(request, monkeypatch):
    monkeypatch.setattr(lines, "_PAGE_LETTERS", request.param)


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,5.25,6",
        "\ufeff1.5,-2,3\r\n4,5.25,6\r\n\r\n",
        "1.5,-2,3\r4,5.25,6\r",
        "1.5,-2,3\n\r4,5.25,6\n\r",
        "1.5,-2,3\r\r\n4,5.25,6\r\r\n",
        "1.5, -2, 3,\n4, 5.25, 6\n",
        "1.5,-2,3,,\n4,5.25,6,,\n,,,,\n",
        '"1.5","-2","3"\n"4","5.25","6"\n',
        '"1,5",-2,3\n4,"5,25",6\n',
        "sep=;\n1,5;-2;3\n4;5,25;6\n",
        "1.5;-2;3;\n4;5.25;6;\n",
        "1,5\t−2\t3\n4\t5,25\t6\n",
        "  1.5   -2    3 \n    4 5.25    6 \n\n",
        "Run 7, May 2024,,\n,,\na,b,c\nm,s,kg\n1.5,-2,3\n4,5.25,6\n",
        "Rows,2,,\n,,,\nname,a,b,c\nx,1.5,-2,3\ny,4,5.25,6\n",
        'day,a,b,c\n2024-01-01 10:00,1.5,-2,3\n"x, ""y""",4,5.25,6\n',
        "k=1,1.5,-2,3\nk=2,4,5.25,6\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5.25,6\n",
        '"","V1","V2","V3"\n"1",1.5,-2,3\n"2",4,5.25,6\n',
        ",2019,2020,2021\nx,1.5,-2,3\ny,4,5.25,6\n",
        "Größe;b;c\n1,5;-2;3\n4;5,25;6\n".encode("cp1252"),
        "# a b c\n1.5 -2 3 # first\n// more\n% and more\n4 5.25 6\n",
        "15e-1 -2.f +3\n0x4 0x1.5p2 0.6D+01\n",
        "[1.5, -2, 3]\n[4, 5.25, 6]\n",
    ],
)
def test_one_table_however_it_was_saved(any_page, name, text):
    same(values_of(node_of(text, name)), TABLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", [7]),
        ("1 2 3", [1, 2, 3]),
        ("value\n1\n2\n", [1, 2]),
        ('"1,5"\n"2,25"\n3\n', [1.5, 2.25, 3]),
        ("1.0 2\n", [1.0, 2]),
        ("0xFF -0x10 7u 8LL True false", [255, -16, 7, 8, 1, 0]),
        ("nan -nan Inf -INFINITY -nan(ind) -1.#INF00 NA", [NAN, NAN, INF, -INF, NAN, -INF, NAN]),
        ("1,,3\n,NA,#N/A\n#N/A,5,\n", [[1, NAN, 3], [NAN, NAN, NAN], [NAN, 5, NAN]]),
        ("1,2,\n" * 60 + "3,4,5\n", [[1, 2, NAN]] * 60 + [[3, 4, 5]]),
        ("a,b,c\n1,2,\n3,4,\n", [[1, 2, NAN], [3, 4, NAN]]),
        ("1\t\t3\n4\t5\t6\n", [[1, NAN, 3], [4, 5, 6]]),
        ("\t1\t2\t3\n\t4\t5\t6\n", INTEGERS),
        ("1,234;5,678\n", [1.234, 5.678]),
        ("1\n" * 60 + "0.5\n", [1] * 60 + [0.5]),
        (
            "9223372036854775807 -9223372036854775808\n1 9007199254740993",
            [[2**63 - 1, -(2**63)], [1, 2**53 + 1]],
        ),
        ("1\n18446744073709551615\n", np.uint64([1, 2**64 - 1])),
        ("(1+2j) 3 -0.5-infj", [1 + 2j, 3, complex(-0.5, -INF)]),
        ("1 2 3\n\n4 5 6\n\n", INTEGERS[:, None]),
        ("1 2\n3 4\ndone\n", [[1, 2], [3, 4]]),
        ("y[0] = 1\ny[1] = 2\ncycles = 9\n", [1, 2]),
        ("1,2\n,\n3,4\n", [[1, 2], [NAN, NAN], [3, 4]]),
        ("[0.1] boot\nclock 80\nshape: [2, 3]\n\x1b[32m1 2 3\x1b[0m\n4 5 6\n", INTEGERS),
        ("row 0: 1, 2, 3\nrow 1: 4, 5, 6\n", INTEGERS),
        ("0x1ffe <y>:\t1\t2\t3\n0x200a <y+12>:\t4\t5\t6\n", INTEGERS),
        *((f"1 2 3{end}{end}4 5 6{end}", INTEGERS[:, None]) for end in ("\r", "\r\n", "\n\r", "\r\r\n")),
        ("n = 2\ny[0] = 1.5\ny[1] = 2\n", [1.5, 2]),
        ("shape: [2, 3]\n[[1 2 3]\n [4 5 6]]\n", INTEGERS),
        ("tensor([[1, 2, 3],\n        [4, 5, 6]], device='cuda:0')", INTEGERS),
        ("[np.float32(1.5), np.float32(2.0)]", [1.5, 2]),
        (
            "#include <a.h>\nconst float w[5] =\n{\n  1.f, 2.5f, /* x */ 3,\n  4, 5, // y\n};\n",
            [1, 2.5, 3, 4, 5],
        ),
        ("int w[2][3] = {{1, 2, 3}, {4, 5, 6},};", INTEGERS),
        ("a = [1 2 3];\na = [4 5 6];\n", INTEGERS),
        ("torch.Size([1])\ntensor([5.])\n", [5.0]),
        ("torch.Size([2, 3])\ntensor([[1, 2, 3],\n        [4, 5, 6]])\n", INTEGERS),
        ("(2, 3)\n[[1 2 3]\n [4 5 6]]\n", INTEGERS),
        ("12:01:02.100 -> boot\n12:01:02.123 -> 1, 2, 3\n12:01:02.223 -> 4, 5, 6\n", INTEGERS),
        ("12:01:02.123 -> 1.5\n12:01:02.223 -> 2\n", [1.5, 2]),
        ("[1, null, NaN]", [1, NAN, NAN]),
    ],
)
def test_values_shape_and_type(any_page, text, expected):
    same(values_of(node_of(text)), expected)


@pytest.mark.parametrize("shape", [(40,), (1, 3), (3, 30), (2, 2, 1, 3), (2, 0)])
@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda value: json.dumps(value, indent=1)])
def test_literals_keep_their_shape(shape, spell):
    values = np.arange(np.prod(shape)).reshape(shape) * 101 - 7
    if not values.size and spell in (str, repr):
        values = values[0]
    same(values_of(node_of(spell(values if spell in (str, repr) else values.tolist()))), values)


def test_numpy_prints_of_complex_and_bool():
    same(values_of(node_of(str(values := np.array([[1 + 2j, 1.25 - 10j], [-3j, 4]])))), values)
    same(values_of(node_of(str(INTEGERS > 2))), (INTEGERS > 2).astype(int))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("1,2,3\n4,5\n", "line 2 has 2 values, and line 1 has 3"),
        ("1,2,3,\n4,5,\n", "line 2 has 2 values"),
        ("1 2\n" * 99 + "3 4 5\n", "line 100 has 3 values"),
        ("a,1,2\nb,1,2,3\nc,1,2,3\n", "line 2 has 3 values"),
        ("1,2\n3,oops\n", "line 2: 'oops' is not a number"),
        ("1,oops\n3,4\n", "line 1: 'oops'"),
        ("1,2\noops,4\n5,6\n", "line 2: 'oops'"),
        ("year,2019,2020\n1,2.5,3.5\n", "line 1: 'year'"),
        ("1 2\n3 4\n5 oops\n", "line 3: 'oops'"),
        ("1\n2\n3x\n4\n", "line 3: '3x'"),
        ("y[0] = 1\ny[1] = 2.x\n", "line 2: '2.x'"),
        ("out: 1 2\n3 4\n5 6\n", "line 1 may be a heading or the first row"),
        ("1 2 3\n4,5,6\n7,8,9\n", "line 1: '1 2 3' has a second kind of separator"),
        ("1,2,3\n4 5 6\n7 8 9\n", "line 1: '1,2,3' has a second kind"),
        ("1,2\n#DIV/0!,4\n", "line 2: '#DIV/0!'"),
        ("1,2\n####,4\n", "line 2: '####'"),
        ("1,2\n1_000,4\n", "line 2: '1_000'"),
        ("1,2\n１,4\n", "line 2"),
        ("5%,1\n6%,2\n", "line 1: '5%'"),
        ('a,b\n"1,234.5",1\n2,3\n', "line 2: '1,234.5' seems to have a thousands separator"),
        ('a,b\n"1,234",1\n2,3\n', "line 2: the comma in '1,234'"),
        ('a,b\n"1,234",1\n2.5,3\n', "line 2 has '1,234' and line 3 has '2.5'"),
        ("1,234\t5\n6\t7,000\n", "line 1: the comma"),
        ("1.234;5\n6,5;7\n", "line 1 has '1.234' and line 2 has '6,5'"),
        ("1.234,5;1\n2;3\n", "thousands"),
        ("1 234\t5\n6 789\t7\n", "thousands"),
        ("1\xa0234\n5\n", "thousands"),
        ("1,05\n2,50\n", "line 1: '1,05' may be one number or 2"),
        ("1,5\n2\n3,5\n", "line 2 has 1 value"),
        ("[1 2 ... 9]", "left out"),
        ("[[1 2]\n ...\n [3 4]]", "line 2: '...'"),
        ("[[1, 2],\n [3]]", "line 2"),
        ("[[1, 2],\n 3]", "line 2 nests"),
        ("[[1, 2],\n [3, 4]", "never closed"),
        ("[1, 2]]", "closes nothing"),
        ("[1,, 2]", "two commas"),
        ("[1 2; 3 4]", "as in MATLAB"),
        ("a = [1 2\n 3 4];", "as in MATLAB"),
        ("A =\n\n   1.0e+03 *\n\n  1.0 2.0\n  3.0 4.5\n", "line 3: '1.0e+03 *' scales"),
        ("0.01 *\n 1.5\n 3.0\n", "line 1: '0.01 *' scales"),
        ("Columns 1 through 2\n\n1 2\n\nColumn 3\n\n3\n", "line 1: 'Columns' starts another part"),
        ("3f800000\n40000000\n40400000\n", "line 1: '3f800000' is not a number. If the values are hex"),
        ("0a 1b 02 03\n10 11 12 13\n", "hexadecimal"),
        ("10\n1f\n", "hexadecimal"),
        (b"\xf8\x801.5 2.5\n3.5 4.5\n", "line 1"),
        ("1 2\n\r3 4\n\r\n\r5\n\r", "line 4 has 1 value"),
        ("[" * 100 + "1", "limit of 32"),
        ("a,b,c\n", "no row of numbers"),
        ("1\t2\n3\t4\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(any_page, text, said):
    with pytest.raises(TensorError) as caught:
        node_of(text)
    assert said in str(caught.value)


def test_what_is_left_out_gets_a_note(cli):
    notes = read(cli, "Run 7\na,b\n1,2\n# c\n3,4\n,\n", "a.csv")[1]
    assert "left out line 1 ('Run 7'), and 1 comment line, and 1 empty row at the end" in notes


@pytest.mark.parametrize(
    ("name", "text", "readings"),
    [
        ("a.csv", "0,1,2\n5,6,7\n", {"--header": [[5, 6, 7]], "--no-header": [[0, 1, 2], [5, 6, 7]]}),
        ("a.csv", "0\n0.5\n1.5\n", {"--header": [0.5, 1.5], "--no-header": [0, 0.5, 1.5]}),
        ("a.csv", "0,1,2\nx,1,2\ny,3,4\n", {"--header": [[1, 2], [3, 4]]}),
        ("a.txt", "0 1 2\n0.5 1.5 2.5\n", {"--header": [[0.5, 1.5, 2.5]]}),
        ("a.csv", ",0.1,0.2\n7,1.5,2\n3,3,4\n", {"--header": [[1.5, 2], [3, 4]]}),
        ("a.csv", "400,410\n0.5,0.25\n", {"--header": [[0.5, 0.25]]}),
        ("a.csv", "2019,2020\n15,12\n", {"--header": [[15, 12]]}),
        ("a.csv", "land,2019,2020\nx,1,2\ny,3,4\n", {"--header": [[1, 2], [3, 4]]}),
        ("a.csv", "year,2019,2020\n1,2.5,3.5\n", {"--header": [[1, 2.5, 3.5]]}),
        ("a.csv", "price\n1,5\n2,5\n", {"--decimal comma": [1.5, 2.5], "--no-header": [[1, 5], [2, 5]]}),
        ("a.csv", "a,b\n1,5,2,5\n", {"--no-header": [1, 5, 2, 5]}),
        ("a.csv", "1.234;12.000\n", {"--decimal point": [1.234, 12], "--decimal comma": [1234, 12000]}),
        ("a.tsv", "1,234\t5\n", {"--decimal point": [1234, 5], "--decimal comma": [1.234, 5]}),
        ("a.csv", 'a,b\n"1,234.5",1\n2,3\n', {"--decimal point": [[1234.5, 1], [2, 3]]}),
        ("a.csv", "a;b\n1.234,5;1\n2;3\n", {"--decimal comma": [[1234.5, 1], [2, 3]]}),
        ("a.csv", "a\n1\n\n2\n", {"--empty-rows missing": [1, NAN, 2], "--empty-rows skip": [1, 2]}),
        ("a.csv", "a\n\n2\n", {"--empty-rows missing": [NAN, 2], "--empty-rows skip": [2]}),
        ("a.txt", "1 2\n3 4\n\n5 6\n", {"--empty-rows skip": [[1, 2], [3, 4], [5, 6]]}),
        ("a.csv", "-1,18446744073709551615\n", {"--raw-dtype float64": [-1, 2.0**64]}),
        ("a.csv", "0.5,9007199254740993\n", {"--raw-dtype float64": [0.5, 2.0**53]}),
        ("a.csv", "1,1e999\n", {"--raw-dtype float64": [1, INF]}),
    ],
)
def test_two_readings_stop_and_name_the_option_that_settles_them(cli, any_page, name, text, readings):
    message = cli.fails("reduce", save(text, name))
    for options, expected in readings.items():
        assert all(word in message for word in options.split())
        cli("copy", name, "out.npy", "--force", *options.split())
        np.testing.assert_array_equal(loaded := np.load("out.npy"), expected)
        assert loaded.shape == np.shape(expected)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a;b\n1;3.000\n12.345;6\n", "line 2: the point in '3.000'"),
        ("value\n#DIV/0!\n2\n", "line 2: '#DIV/0!'"),
        ("value\nabout 1.5\n2\n", "line 2 may be a heading or the first row"),
        ("out: 1 2\n3 4\n5 6\n", "line 1"),
    ],
)
def test_a_spreadsheets_doubtful_values_are_refused(cli, text, said):
    assert said in cli.fails("print", save(text, "a.csv"))


def test_a_clean_file_gets_no_note_and_a_csv_no_slices(cli):
    values, notes = read(cli, "0,1,2\n\n3,4,5\n", "a.csv")
    same(values, INTEGERS - 1)
    assert "note" not in notes


def test_text_is_known_by_its_content_and_raw_options_still_win(cli):
    same(read(cli, "1 2 3\n", "uart.log")[0], [1, 2, 3])
    shown = cli.json("print", save("12", "a.txt"), "--raw-dtype", "uint8", "--raw-shape", "2")
    assert shown["values"] == [49, 50]


def test_a_long_line_is_refused(cli):
    message = cli.fails("inspect", save("1\n" + "1 " * 600_000, "a.txt"), "--memory", "8M")
    assert "line 2 is longer than the limit of 1,048,576 characters" in message


def test_many_values_go_through_scratch(cli):
    values = np.random.default_rng(0).integers(-999, 999, (1500, 100))
    np.savetxt("a.csv", values, "%d", ",")
    Path("scratch").mkdir()
    cli("copy", "a.csv", "a.npy", "--scratch", "scratch")
    same(np.load("a.npy"), values)
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize("shape", [(5,), (4, 3), (2, 4, 3), (2, 1, 3), (3, 2, 1)])
@pytest.mark.parametrize("options", [[], ["--element-delim", ", "], ["--element-delim", "\\t", "--no-align"]])
def test_plain_print_reads_back(cli, shape, options):
    np.save("a.npy", values := np.random.default_rng(1).normal(size=shape))
    text = cli("print", "a.npy", "--format", "plain", "--precision", "shortest", *options).out
    same(read(cli, text, "a.txt")[0], values)


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("0.1 -0 nan", "f4", [0.1, -0.0, NAN]),
        ("1 18446744073709551615.0", "u8", [1, 2**64 - 1]),
        ("3.0 -128", "i1", [3, -128]),
        ("0 1", "?", [False, True]),
        ("0.1 2j", "c8", [0.1, 2j]),
        # Each is just beside a halfway point, and its nearest float64 is on it.
        (
            "1.00000005960464477539062500001 7.038531e-26",
            "f4",
            np.uint32([0x3F800001, 0x15AE43FD]).view("f4"),
        ),
        ("1.00390625000000000001 1.00390625", ml_dtypes.bfloat16, [1.0078125, 1]),
        ("65519.99999999999999999", "f2", [65504]),
        *[("1.5", "i4", None), ("128", "i1", None), ("nan", "i8", None), ("2", "?", None)],
        *[("-1", "u8", None), ("9223372036854775808", "i8", None), ("1e39", "f4", None), ("1j", "f8", None)],
        *[("inf", ml_dtypes.float8_e4m3fn, None), ("1", "S1", None)],
    ],
)
def test_text_is_rounded_once_to_another_type(text, dtype, expected):
    node = node_of(text).read_as(np.dtype(dtype))
    if expected is None:
        assert node is None
    else:
        assert values_of(node).tobytes() == np.array(expected, dtype).tobytes()


def test_rounding_near_halfway_points_agrees_with_exact_arithmetic():
    low = np.random.default_rng(2).uniform(1, 1000, 200).astype("f4")
    high = np.nextafter(low, np.float32(INF))
    nudges = np.resize([-1, 1], low.size)
    halves = [(Fraction(float(a)) + Fraction(float(b))) / 2 for a, b in zip(low, high, strict=True)]
    text = "\n".join(f"{int(half * 10**40) + int(by)}e-40" for half, by in zip(halves, nudges, strict=True))
    same(values_of(node_of(text).read_as(np.dtype("f4"))), np.where(nudges < 0, low, high))


def outcome(data, name):
    try:
        file = node_of(data, name).container
        nodes = [node for node in file.walk(file.find("")) if isinstance(node, TensorNode)]
        nodes += [file.find(label) for names in nodes[0].attached_coordinates().values() for label in names]
        return tuple((node.shape, node.dtype, values_of(node).tobytes()) for node in nodes)
    except TensorError as error:
        return error.cause


def test_damage_gives_values_or_a_message_and_both_parsers_agree(monkeypatch):
    samples = [b"t,a,b\nx,1.5,2\ny,3,4e1\nz,5,6\n", b"1,5;2;\n3;4,25;\n5;6;\n", b"1 2\n3 4\n\n5 6\n7 8\n"]
    samples += [b"1\t2\n3\t4\n5\t6\n", b"w = {{1, 2},\n {3, 0x4}};\n"]
    samples += [b'a,t,b\n1,"x",\n,,\n3,y,4\n5,z,NA\n', b"A:\n1 2\n3 4\nB[0] = 1\nB[1] = 2\n"]
    alphabet = b'01.,;\t \n"-e#[]{}:=j\0\xff\x0c\x1cn_'
    rng = random.Random(3)
    cases = [
        (data, rng.choice(["a.csv", "a.txt"]))
        for each in samples
        for data in mutations(each, 80, 3, alphabet)
    ]
    quick = [outcome(*case) for case in cases]
    monkeypatch.setattr("tensorcli.formats.text.rows.RowParser._quickly", lambda self, page: None)
    for case, expected in zip(cases, quick, strict=True):
        assert outcome(*case) == expected, case
    assert {type(each) for each in quick} == {str, tuple}


def test_text_comes_through_a_pipe(cli):
    assert cli.json("print", "-", stdin=b"1 2 3\n4 5 6\n")["values"] == INTEGERS.tolist()


@pytest.mark.parametrize(
    "values", [np.float32([0.1, 1e-30]), np.float16([0.1, 4112]), np.uint64([1, 2**64 - 2])]
)
def test_diff_reads_text_in_the_other_sides_type(cli, values):
    np.save("a.npy", values)
    cli("copy", "a.npy", "a.txt")
    cli("diff", "a.txt", "a.npy")
    cli("diff", "a.npy", "a.txt")
    np.save("next.npy", (values.view(f"u{values.itemsize}") + 1).view(values.dtype))
    cli("diff", "a.txt[1:]", "next.npy[1:]", code=1)
