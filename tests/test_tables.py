"""Tables with headers and labels, read and written. pandas and xarray judge."""

import csv
import random
from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

STATION = "date,tmin,tmax\n2020-03-01,1,9.5\n2020-03-14,2,11\n2020-04-01,,12\n"
SITES = "site,date,rain\nN,2020-03-01,1.5\nN,2020-04-01,2\nS,2020-03-02,4\nS,2020-04-01,8\nN,2020-03-05,16\n"


def save(text, name="a.csv"):
    Path(name).write_bytes(text.encode())
    return name


def values(cli, *words):
    return np.array(cli.json("print", *words)["values"], float)


def same(actual, expected):
    np.testing.assert_array_equal(actual, np.array(expected, float), strict=True)


def any_frame(seed):
    """Numbers with gaps, and columns of words and dates among them."""
    rng, pick = np.random.default_rng(seed), random.Random(seed)
    rows = pick.choice([2, 5, 70])
    words = ["North", "a, b", 'say "x"', "Größe", "two\nlines", "x; y", "New York", "B12"]
    columns = {f"v {at}": rng.normal(size=rows).round(4) + 10 for at in range(pick.randint(1, 3))}
    for column in columns.values():
        column[1:][rng.random(rows - 1) < 0.2] = np.nan
    makers = {
        "count": lambda: rng.integers(-99, 99, rows),
        "site": lambda: pick.choices(words, k=rows),
        "remark": lambda: [None] * (rows - 1) + ["late"],
        "day": lambda: pd.date_range("2020-02-27", periods=rows, freq=pick.choice(["D", "7h", "250ms"])),
    }
    columns |= {name: make() for name, make in makers.items() if pick.random() < 0.6}
    frame = pd.DataFrame({name: columns[name] for name in pick.sample(list(columns), len(columns))})
    if pick.random() < 0.5:
        frame.loc[0, "v 0"] = np.nan
    frame.loc[rows - 1, "v 0"] = 2.5
    return frame


@pytest.mark.parametrize("seed", range(30))
def test_a_frame_reads_as_pandas_reads_it_and_comes_back_equal(cli, small_blocks, monkeypatch, seed):
    monkeypatch.setattr("tensorcli.formats.text.lines._PAGE_LETTERS", 100 if seed % 3 else 1 << 18)
    frame, pick = any_frame(seed), random.Random(-seed)
    has_index, separator = pick.random() < 0.5, pick.choice(",;\t|")
    style = {"sep": separator, "decimal": "," if separator == ";" else "."}
    quoting = pick.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
    frame.to_csv(
        "a.csv", index=has_index, quoting=quoting, lineterminator=pick.choice(["\n", "\r\n"]), **style
    )
    reading = {"index_col": 0 if has_index else None, "parse_dates": ["day"] if "day" in frame else None}
    expected = pd.read_csv("a.csv", **style, **reading)
    numbers = expected.select_dtypes("number")
    same(values(cli, "a.csv"), numbers.squeeze(axis=1))
    for name in numbers:
        same(values(cli, f"a.csv:{name}"), numbers[name])
    assert cli.json("reduce", "a.csv")["values"] == pytest.approx(numbers.sum().sum())
    assert "note" not in small_blocks("copy", "a.csv", "b.csv").err
    pd.testing.assert_frame_equal(pd.read_csv("b.csv", **reading), expected)
    cli("diff", "b.csv", "a.csv")


@pytest.mark.parametrize("seed", range(8))
def test_a_frame_with_no_header(cli, seed):
    frame = any_frame(seed).drop(columns="remark", errors="ignore").iloc[::-1]
    frame.to_csv("a.csv", index=False, header=False)
    expected = pd.read_csv("a.csv", header=None).select_dtypes("number")
    same(values(cli, "a.csv"), expected.squeeze(axis=1))
    cli("copy", "a.csv", "b.csv")
    same(pd.read_csv("b.csv", header=None)[list(expected)].to_numpy(float), expected)
    cli("diff", "b.csv", "a.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        # R's write.csv, write.csv2 and write.table, and what pandas prints.
        ("a.csv", '"","x","kind","y"\n"1",1.5,"a",NA\n"2",3,"b",4\n'),
        ("a.csv", '"";"x";"kind";"y"\n"1";1,5;"a";NA\n"2";3;"b";4\n'),
        ("a.txt", '"x" "kind" "y"\n"1" 1.5 "a" NA\n"2" 3 "b" 4\n'),
        ("a.csv", '"x","y"\n"7",1.5,NA\n"9",3,4\n'),
        ("a.txt", "     x kind    y\n0  1.5    a  NaN\n1  3.0    b  4.0\n"),
        # Spreadsheets.
        ("a.csv", "\ufeffReport,,\r\n,,\r\nx,kind,y\r\n1.5,a,\r\n3,b,4\r\n,,\r\n"),
        ("a.csv", "x,kind,y\n(m),,[kg]\n1.5,a,#N/A\n3,b,4\n"),
        ("a.txt", "Report\n\nx\tkind\ty\n1.5\ta b\t\n3\tc\t4\nEnd of report\n"),
    ],
)
def test_tables_of_other_programs(cli, name, text):
    same(values(cli, save(text, name)), [[1.5, np.nan], [3, 4]])
    same(values(cli, f"{name}:y"), [np.nan, 4])


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%m/%d/%Y",
        "%d/%m/%y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%d %b %y",
        "%Y%m%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%d 01:30+01:30",
    ],
)
def test_dates_in_any_spelling_are_the_same_dates(cli, spelling):
    pd.read_csv(save(STATION), parse_dates=["date"]).to_csv("b.csv", index=False, date_format=spelling)
    cli("diff", "b.csv", "a.csv")
    same(values(cli, "b.csv:tmax", "--sel", "date=2020-03"), [9.5, 11])


@pytest.mark.parametrize(
    "spelling", ["%d.%m.%Y %H:%M:%S", "%b %d, %Y, %I:%M:%S %p", "%Y-%m-%dT%H:%M:%S+00:00"]
)
def test_times_of_day_in_any_spelling(cli, spelling):
    frame = pd.DataFrame({"at": pd.date_range("1969-12-30", periods=30, freq="10807s"), "v": range(30)})
    frame.to_csv("a.csv", index=False, date_format=spelling)
    cli("copy", "a.csv", "b.csv")
    assert list(pd.read_csv("b.csv", parse_dates=["at"])["at"].dt.tz_localize(None)) == list(frame["at"])


def test_dates_whose_order_cannot_be_known(cli):
    save("date,v\n01/02/2020,1\n01/03/2020,2\n")
    assert "--date-order" in cli.fails("print", "a.csv", "--sel", "date=2020-01")
    assert "--date-order" in cli.fails("copy", "a.csv", "b.csv")
    assert cli.json("reduce", "a.csv")["values"] == 3
    for order, dates in (("dmy", ["2020-02-01", "2020-03-01"]), ("mdy", ["2020-01-02", "2020-01-03"])):
        cli("copy", "a.csv", f"{order}.csv", "--date-order", order)
        assert list(pd.read_csv(f"{order}.csv")["date"]) == dates


def test_times_with_a_zone_stay_the_same_instants(cli):
    times = pd.date_range("2020-03-28", periods=3, tz="UTC").tz_convert("-05:00")
    pd.DataFrame({"at": times, "v": [1, 2, 3]}).to_csv("a.csv", index=False)
    cli("copy", "a.csv", "b.csv")
    assert list(pd.read_csv("b.csv", parse_dates=["at"])["at"]) == list(times)


def test_a_row_of_gaps_is_missing_and_a_written_nan_is_not(cli):
    save("a,b\n1.5,1.0\n,\n2.5,3.0\n")
    assert "2 of 6 values are missing" in cli("check", "a.csv", code=1).out
    cli("check", "a.csv", "--allow-missing")
    cli("check", "a.csv", "--empty-rows", "skip")
    save("a,b\nnan,1\n" + "1,1\n" * 60 + "2,\n", "b.csv")
    assert cli.json("reduce", "b.csv", "--axis", "row")["values"] == ["nan", 61]
    save("a,b\nnan,1\n", "c.csv")
    cli("concat", "a.csv", "c.csv", "-o", "d.csv")
    assert Path("d.csv").read_text() == "a,b\n1.5,1.0\nNA,NA\n2.5,3.0\nnan,1.0\n"


@pytest.mark.parametrize("text", ["item,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "item,a,b\nx,1,2\ny,3,4\nSUM:,4,6"])
def test_a_total_is_taken_only_by_an_index(cli, text):
    for address in (save(text), "a.csv:a", "a.csv[:, 0]"):
        assert "[:-1]" in cli.fails("reduce", address)
    totals = {"a.csv[:-1]": 10, "a.csv[0:]": 20, "a.csv:a[:-1]": 4}
    assert {address: cli.json("reduce", address)["values"] for address in totals} == totals


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        ("Total (all),4,6\n", 1),
        (",4,6\n", 1),
        ("Total,4,6\nMean,2,3\n", 2),
        ("Sum,4,6\n,,\nSource: us,,\n", 3),
    ],
)
def test_the_index_that_is_named_leaves_every_total_out(cli, ending, rows):
    save(f"item,a,b\nx,1,2\ny,3,4\n{ending}")
    assert f"[:-{rows}]" in cli.fails("copy", "a.csv", "b.npy")
    same(values(cli, f"a.csv[:-{rows}]"), [[1, 2], [3, 4]])


def test_a_last_row_with_no_label_and_no_sums_is_values(cli):
    same(values(cli, save("item,a\nx,1\ny,3\n,5\n")), [1, 3, 5])


@pytest.mark.parametrize("label", ["#1", "#ff0000", "% of all", "//share"])
@pytest.mark.parametrize("rows", ["{},1\nb,2\n", "b,2\n{},1\n"])
def test_a_label_that_starts_like_a_comment(cli, label, rows):
    assert "a comment or a row" in cli.fails("reduce", save("k,v\n" + rows.format(label)))
    assert cli.json("reduce", save("k,v\n" + rows.format(f'"{label}"')))["values"] == 3
    assert cli.json("reduce", save("k,v\n" + rows.format(f"# {label}")))["values"] == 2


def test_comment_marks_within_labels_are_text(cli):
    cli("copy", save("k,# of visits\nhttp://a.cn//x,1\nRoom 1 # 2,2\na/*b*/,3\n"), "b.csv")
    pd.testing.assert_frame_equal(pd.read_csv("b.csv"), pd.read_csv("a.csv"))


@pytest.mark.parametrize("cell", ["about 1.5", "#DIV/0!"])
def test_a_fault_in_the_first_row_does_not_make_it_the_header(cli, cell):
    text = f"site,date,rain,n\nN,2020-03-01,{cell},1\nS,2020-03-02,2,2\nE,2020-03-03,3,3\nW,2020-03-04,4,4\n"
    assert f"line 2: '{cell}'" in cli.fails("reduce", save(text))


@pytest.mark.parametrize(
    "made",
    [
        lambda frame: frame.groupby("site")[["v"]].agg(["mean", "max"]),
        lambda frame: frame.groupby("year")[["v"]].agg(["mean", "max"]),
        lambda frame: frame.groupby(["site", "year"])[["v"]].agg(["mean", "max"]),
        lambda frame: frame.pivot_table(index="site", columns="year", values=["v"]),
        lambda frame: frame[["v"]].rolling(1).agg(["mean", "max"]),
    ],
)
def test_the_levels_of_a_header_are_joined(cli, made):
    frame = made(pd.DataFrame({"site": list("NNSS"), "year": [2019, 2020] * 2, "v": [1.5, 2, 3, 4]}))
    frame.to_csv("a.csv")
    same(values(cli, "a.csv"), frame)
    names = [f"{upper} {lower}" for upper, lower in frame]
    assert cli.json("inspect", "a.csv")["tensors"][0]["columns"][-2:] == names


@pytest.mark.parametrize("text", [",a,b\nx,p,1\ny,,\nz,q,4\n", ",a,b\n,p,1\ny,,\nz,q,4\n"])
def test_a_row_of_gaps_makes_no_header_of_the_rows_above_it(cli, text):
    same(values(cli, save(text)), [1, np.nan, 4])


def test_booleans_are_written_back_as_booleans(cli):
    cli("copy", save("v,ok\n1.5,TRUE\n2,FALSE\n"), "b.csv")
    pd.testing.assert_frame_equal(pd.read_csv("b.csv"), pd.read_csv("a.csv"))


def test_computed_times_and_months_are_written_as_dates(cli):
    cli("reduce", save(STATION), "--resample", "date=month", "-o", "b.csv")
    assert list(pd.read_csv("b.csv", parse_dates=["date"])["date"].dt.month) == [3, 4]
    months = ("time", [0, 1, 14], {"units": "months since 2000-01-15"})
    xr.Dataset({"v": ("time", [1, 2, 3])}, {"time": months}).to_netcdf("a.nc")
    cli("copy", "a.nc", "c.csv")
    assert list(pd.read_csv("c.csv")["time"]) == ["2000-01-15", "2000-02-15", "2001-03-15"]


def test_a_total_under_a_column_of_years(cli):
    assert "[:-1]" in cli.fails("reduce", save("year,a\n2019,1\n2020,2\nTotal,3\n"))
    same(values(cli, "a.csv[:-1]"), [[2019, 1], [2020, 2]])


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (STATION.replace("2020-04", "2021-04"), "date[2] is"),
        (STATION.replace("tmin,tmax", "tmin,wind"), "column[1] is"),
        (STATION.replace("tmin,tmax", "tmax,tmin"), "differ"),
    ],
)
def test_diff_fails_other_labels(cli, other, said):
    assert said in cli("diff", save(other, "b.csv"), save(STATION), code=1).out
    cli("diff", "b.csv", "a.csv", "--by-position")


def test_diff_pairs_by_label_and_minds_every_label(cli):
    pd.read_csv(save(STATION)).iloc[::-1, ::-1].to_csv("b.csv", index=False)
    cli("diff", "b.csv", "a.csv")
    assert "site[2]" in cli("diff", save(SITES), save(SITES.replace("S,", "W,"), "b.csv"), code=1).out
    assert "snow" in cli("diff", "a.csv", save(SITES.replace("rain", "snow"), "b.csv"), code=1).out
    cli("diff", "a.csv:rain", "b.csv:snow")


@pytest.mark.parametrize(
    ("cuts", "expected"),
    [
        (["date=2020-03"], [1.5, 4, 16]),
        (["date=2020-03-02.."], [2, 4, 8, 16]),
        (["site=S"], [4, 8]),
        (["site=N", "date=2020-03"], [1.5, 16]),
    ],
)
def test_any_label_selects_rows(cli, cuts, expected):
    cli("copy", save(SITES), "b.csv", *(f"--sel={cut}" for cut in cuts))
    frame = pd.read_csv("b.csv")
    assert list(frame["rain"]) == expected
    assert len(frame.merge(pd.read_csv("a.csv"))) == len(expected)


def test_a_column_has_its_own_type_and_any_name(cli):
    save("time,id,m/s\n2020-01-01,9007199254740993,0.5\n", "time.csv")
    assert "time.csv:NAME" in cli.fails("print", "time.csv")
    assert cli.json("print", "time.csv:id")["values"] == [2**53 + 1]
    assert cli.json("print", "time.csv:m/s")["values"] == [0.5]
    assert "time, id, m/s" in cli.fails("print", "time.csv:height")


@pytest.mark.filterwarnings("ignore:The data type .* does not have a Zarr V3 specification")
@pytest.mark.parametrize("name", ["b.nc", "b.h5", "b.zarr"])
@pytest.mark.parametrize("text", [STATION, SITES])
def test_labels_go_to_formats_that_have_axes(cli, name, text):
    cli("copy", save(text), name)
    cli("diff", f"{name}:a", "a.csv")
    if name == "b.nc":
        with xr.open_dataset(name) as data:
            assert list(data["date"].to_index()) == list(pd.read_csv("a.csv", parse_dates=["date"])["date"])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_data_set_is_written_as_xarray_tabulates_it(cli, small_blocks, calendar):
    times = xr.date_range("2020-02-28", periods=5, freq="12h", calendar=calendar)
    rain = np.where(np.arange(15) == 4, np.nan, np.arange(15) / 4).reshape(5, 3)
    data = xr.Dataset(
        {"rain": (("time", "site"), rain), "wind": (("site", "time"), np.arange(15).reshape(3, 5))},
        {"time": times, "site": ["a", "b, c", "d"], "height": ("site", [1.5, 2, 3])},
    )
    data.to_netcdf("a.nc")
    small_blocks("copy", "a.nc", "a.csv")
    expected = data.to_dataframe(["time", "site"]).reset_index()
    expected["time"] = [time.isoformat() for time in expected["time"]]
    frame = pd.read_csv("a.csv")
    assert list(frame) == ["time", "site", "height", "rain", "wind"]
    pd.testing.assert_frame_equal(frame, expected[list(frame)], check_dtype=False)
    cli("reduce", "a.nc:rain", "--axis", "site", "-o", "sum.tsv")
    same(pd.read_csv("sum.tsv", sep="\t")["rain"].to_numpy(), data["rain"].sum("site"))
    cli("copy", "a.nc:wind", "bare.csv", "--bare")
    same(np.loadtxt("bare.csv", delimiter=","), data["wind"])
    data.assign(other=("time", np.arange(5))).to_netcdf("b.nc")
    assert "other axes" in cli.fails("copy", "b.nc", "b.csv")


def test_labels_stay_text_in_a_spreadsheet(cli):
    labels = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "'=x", "a;=1", "# b", "% c", "-5"]
    xr.Dataset({"=v": ("+x", np.arange(10))}, {"+x": labels}).to_zarr(
        "a.zarr", zarr_format=2, consolidated=False
    )
    cli("copy", "a.zarr", "a.csv")
    with open("a.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'+x", "'=v"]
    assert [row[0] for row in rows] == [f"'{label}" for label in labels[:6]] + labels[6:]
    assert '"a;=1"' in Path("a.csv").read_text()
    cli("diff", "a.csv", "a.zarr:=v")


def test_labels_wait_in_scratch(cli, monkeypatch):
    monkeypatch.setattr("tensorcli.formats.text.store._HELD_BYTES", 10)
    monkeypatch.setattr("tensorcli.formats.text.labels._RUN", 2)
    cli("copy", f"{save(SITES)}[::-2]", "b.csv")
    assert Path("b.csv").read_text().split()[1:] == [
        "N,2020-03-05,16.0",
        "S,2020-03-02,4.0",
        "N,2020-03-01,1.5",
    ]


@pytest.mark.parametrize(("ending", "index"), [("", "[1:]"), ("Mean,2\n", "[1:-1]")])
def test_a_total_in_the_first_row(cli, ending, index):
    assert index in cli.fails("reduce", save(f"item,a\nTotal,4\nx,1\ny,3\n{ending}"))
    same(values(cli, f"a.csv{index}"), [1, 3])


def test_subtotals_are_not_counted_unless_asked_for(cli):
    text = "site,item,a\nN,x,1\nN,y,2\n{0}N,Subtotal,3\nS,sum,8\nS,x,4\n{0}S,Subtotal,12\n{0}Total,,15\n"
    save(text.format(""))
    for words in (["a.csv"], ["a.csv[:-1]"], ["a.csv", "--sel", "site=N"]):
        assert "with # and a space" in " ".join(cli.fails("reduce", *words).split())
    same(values(cli, "a.csv", "--sel", "item=Subtotal"), [3, 12])
    same(values(cli, "a.csv", "--sel", "item=x"), [1, 4])
    assert cli.json("reduce", "a.csv[0:]")["values"] == 45
    same(values(cli, save(text.format("# "))), [1, 2, 8, 4])


def test_a_reduction_of_dates_is_a_date(cli):
    words = "reduce", save(STATION) + ":date", "--op", "max"
    cli(*words, "-o", "b.csv")
    assert Path("b.csv").read_text() == "date\n2020-04-01\n"
    assert cli(*words).out == "2020-04-01\n"
    assert cli("reduce", "a.csv:date", "--op", "median").out == "2020-03-14\n"
    assert cli.json("print", "a.csv:date")["values"] == ["2020-03-01", "2020-03-14", "2020-04-01"]
    assert cli.json("reduce", "a.csv:date", "--op", "argmax")["values"] == 2


@pytest.mark.parametrize("has_labels", [False, True])
def test_the_levels_of_a_header_with_no_index(cli, has_labels):
    for name in "ab":
        frame = pd.DataFrame({"site": list("NNS"), name: [1.5, 2, 3]}).groupby("site").agg(["min", "max"])
        frame.reset_index(drop=not has_labels).to_csv(f"{name}.csv", index=False)
    same(values(cli, "a.csv:a max"), [2, 3])
    cli("diff", "a.csv", "b.csv", code=1)


def test_a_lower_level_of_years_is_not_taken_for_values(cli):
    assert "[1:]" in cli.fails("reduce", save("v,v\n2019,2020\n1.5,2.5\n"))


def test_the_header_of_savetxt(cli):
    for name, header in {"a": "a,b", "b": "b,a", "c": "first run, in volts", "d": "a,b,c"}.items():
        np.savetxt(f"{name}.csv", [[1, 2], [3, 4]], delimiter=",", header=header)
    same(values(cli, "b.csv:a"), [2, 4])
    cli("diff", "a.csv", "b.csv", code=1)
    for words in (["b.csv", "--no-header"], ["c.csv"], ["d.csv"]):
        cli("diff", "a.csv", *words)


def test_diff_fails_other_units(cli):
    for name, attrs in {"k": {"units": "K"}, "c": {"units": "degC"}, "none": {}}.items():
        xr.Dataset({"t": ("x", [1.0, 2.0], attrs)}).to_netcdf(f"{name}.nc")
    assert "units is degC" in " ".join(cli("diff", "k.nc", "c.nc", code=1).out.split())
    for words in (["k.nc"], ["none.nc"], ["c.nc", "--stored"], ["c.nc", "--by-position"]):
        cli("diff", "k.nc", *words)


def test_a_fault_in_the_first_row_is_not_blamed_on_its_label(cli):
    text = "date,site,a,b,c,d\n2020-03-01,N,about 1,2,3,4\n2020-03-02,S,1,2,3,4\n2020-03-03,N,1,2,3,4\n"
    assert "'about 1'" in cli.fails("reduce", save(text))


@pytest.mark.parametrize("text", ["Run one,\n# a,b\n1,2\n3,4\n", "# a,b,\n1,2,\n3,4,\n"])
def test_the_header_of_savetxt_after_a_spreadsheet(cli, text):
    same(values(cli, save(text) + ":b"), [2, 4])
