"""The manual is true: its examples run and print what it shows, and what is generated is current."""

import re
import runpy
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.cli.catalog import COMMANDS, load_command
from tensorcli.core.dtypes import RAW_NAMES
from tensorcli.kernels.expression import CONSTANTS, FUNCTIONS
from tests.conftest import ROOT
from tools.doc_examples import beside_samples, pages, replayed, run
from tools.refresh_docs import MAKERS

each_page = pytest.mark.parametrize("page", pages(), ids=lambda page: page.name)


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def outside_blocks(page):
    return re.sub(r"^```.*?^```$", "", read(page), flags=re.M | re.S)


def assert_all_run(lines):
    with beside_samples():
        for line in lines:
            code, output = run(line)
            may_say_no = line.startswith(("tensorcli diff", "tensorcli check"))
            if line.startswith("tensorcli view"):
                # It has read its options, and only lacks a terminal.
                assert "view needs a terminal" in output, f"{line}\n{output}"
                continue
            assert code == 0 or (code == 1 and may_say_no), f"{line}\n{output}"


@pytest.mark.parametrize("path", MAKERS, ids=lambda path: path.name)
def test_generated_files_and_shown_output_are_current(path):
    assert read(path) == MAKERS[path](), "If the change is meant, run: python -m tools.refresh_docs"


def test_replaying_corrects_output_and_exit_codes():
    commands = "$ tensorcli reduce 'samples/shard_1.h5:station[:2]'\n{}$ echo no >&2; false\n{}"
    shown, true = commands.format("7\n[exit 1]\n", ""), commands.format("203\n", "no\n[exit 1]\n")
    assert replayed(f"Text\n```console\n{shown}```\n") == f"Text\n```console\n{true}```\n"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "engines" else name for name in COMMANDS]
)
def test_the_examples_in_help_run(name):
    assert_all_run(import_module(f"tensorcli.cli.commands.{name.replace('-', '_')}").EXAMPLES)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_two_screens_and_names_every_option(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    short, full = (cli(name, option).out for option in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 60
    command = load_command(name)
    assert set(command.unused) <= {key for parameter in command.params for key in parameter.opts}
    for parameter in command.params:
        key, text = parameter.opts[0], "".join((parameter.help or "").split())
        is_used = key not in command.unused
        assert not key.startswith("--") or (key in short.replace(",", " ").split()) == is_used
        assert (text in "".join(full.split())) == is_used
        assert key not in command.everyday or text in "".join(short.split())


def test_the_examples_in_tables_and_sentences_run():
    found = [re.findall(r"`(tensorcli [^`]*samples/[^`]*)`", outside_blocks(page)) for page in pages()]
    assert any(found)
    for lines in filter(None, found):
        assert_all_run(line.replace(r"\|", "|") for line in lines)


@each_page
def test_commands_that_cannot_run_here_have_real_options(page):
    for name, rest in re.findall(rf"tensorcli ({'|'.join(COMMANDS)}) ([^`|#\n]*)", read(page)):
        known = {
            "--help",
            "--help-all",
            *(key for parameter in load_command(name).params for key in parameter.opts),
        }
        assert set(re.findall(r"(?<!\S)--[a-z][a-z0-9-]*", rest)) <= known, f"tensorcli {name} {rest}"


@each_page
def test_relative_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)", outside_blocks(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", outside_blocks(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_no_step_of_a_guide_is_an_error():
    """Refreshing the manual would record an error as faithfully as a result."""
    guides = [page for page in pages() if page.name.startswith("guide-")]
    assert guides
    assert [page.name for page in guides if re.search(r"^error: |^\[exit 2]", read(page), re.M)] == []


def test_the_guide_saves_layers_in_the_order_of_computing(cli):
    torch = pytest.importorskip("torch")
    [script] = re.findall(r"^```python\n(.*?)^```", read("docs/guide-kernels.md"), re.M | re.S)
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU(inplace=True))
    x = torch.linspace(-9, 9, 32).reshape(8, 4)
    exec(script, {"model": model, "x": x})
    assert [each["name"] for each in cli.json("inspect", "reference.pt")["tensors"]] == ["0", "1", "model"]
    assert cli.json("print", "reference.pt:0")["values"] == pytest.approx(model[0](x).detach().numpy())


def test_the_readme_lists_every_page():
    assert [page.name for page in pages()[1:] if f"](docs/{page.name})" not in read("README.md")] == []


@pytest.mark.parametrize(
    ("page", "names"), [("computing.md", [*FUNCTIONS, *CONSTANTS]), ("values.md", RAW_NAMES)]
)
def test_lists_are_complete(page, names):
    assert [name for name in names if f"`{name}`" not in read(f"docs/{page}")] == []


def contents(path):
    """The values, not the bytes, which depend on the libraries' versions."""

    def described(array):
        return array.dtype, array.shape, np.asarray(array).tobytes()

    def record(name, link):
        item = file[name]
        stored = (described(item), item.chunks, item.compression) if isinstance(item, h5py.Dataset) else None
        found[name] = getattr(link, "path", None), dict(item.attrs), stored

    if path.suffix == ".npy":
        return described(np.load(path))
    if path.suffix in (".ckpt", ".nc"):
        return path.read_bytes()
    with h5py.File(path) as file:
        found = {"/": dict(file.attrs)}
        file.visititems_links(record)
    return found


def test_the_samples_are_what_their_script_makes():
    runpy.run_path(str(ROOT / "samples/make_samples.py"))["main"](Path())
    committed = [path for path in (ROOT / "samples").glob("*.*") if path.suffix != ".py"]
    assert {path.name: contents(path) for path in committed} == {
        path.name: contents(path) for path in Path().iterdir()
    }
