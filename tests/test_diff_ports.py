"""What `diff` has for a port's dump: the leap, logits, masks, options by pattern, and summaries."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.special import log_softmax

import tensorcli
from tests.conftest import Cli
from tests.matrix import seeded
from tests.test_hints import confirm

pytest_plugins = ["tests.engine_rigs"]
on_gpu = Cli("--engine", "gpu", "--memory", "1M")
SIDES = ("diff", "a.npz", "e.npz")


def save(actual, expected):
    np.savez("a.npz", **actual)
    np.savez("e.npz", **expected)


def save_layers(errors, first_row=1):
    random = seeded()
    expected = {f"layer{at}": random.normal(size=(8, 64)).astype("f4") for at in range(len(errors))}
    noise = (error * random.uniform(-1.7, 1.7, (8, 64)).astype("f4") for error in errors)
    actual = {name: x + next(noise) for name, x in expected.items()}
    for x in (*actual.values(), *expected.values()):
        x[0] += first_row
    save(actual, expected)


@pytest.mark.parametrize("words", [["--atol", 0.05], ["--atol", 0.05, "--table"], ["--max-rel-l2", 0.05]])
def test_a_report_leads_with_the_leap_and_its_verdict_names_it(cli, words):
    save_layers([0, 0.004, 0.006, 0.008, 0.2, 0.3], first_row=1000)
    first, second, *_, last = cli(*SIDES, *words, code=1).out.splitlines()
    assert first == "The error first leaps at layer4." and second.startswith("FAIL layer4")
    assert last.startswith("FAILED") and last.endswith("leaps at layer4")
    assert cli.json(*SIDES, *words, code=1)["leap"] == "layer4"


def test_there_is_no_leap_unless_a_tensor_fails(cli):
    save_layers([1e-4, 1e-4, 0.2])
    assert cli.json(*SIDES, "--max-rel-l2", 0.5)["leap"] is None
    assert "leap" not in cli(*SIDES, "--max-rel-l2", 0.5, "--table").out


def test_the_first_rounding_of_a_port_that_dumps_float32_is_no_leap(cli):
    expected = {f"t{at}": seeded(str(at)).normal(size=(8, 64)).astype("f4") for at in range(7)}
    rounded = {name: (x * 1.003).astype(ml_dtypes.bfloat16).astype("f4") for name, x in expected.items()}
    save(expected | dict(list(rounded.items())[4:]), expected)
    assert cli.json(*SIDES, "--table", code=1)["leap"] is None


def test_the_table_sorted_by_error(cli):
    save_layers([0.01, 0.003, 0.3, 0.1])
    rows = re.findall(r"(?m)^(?:ok|FAIL)  +(\w+) .*?(leap)?$", cli(*SIDES, "--sort", "error", code=1).out)
    assert rows == [("layer2", "leap"), ("layer3", ""), ("layer0", ""), ("layer1", "")]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_logits_agree_with_scipy_however_blocks_cut_them(cli, small_blocks, device, dtype):
    random = seeded(dtype)
    expected = (random.normal(size=(2, 5, 70)) * 4 + 50).astype(dtype)
    actual = expected + random.normal(size=expected.shape).astype(dtype)
    actual[0, 0] = expected[0, 0]
    actual[..., :20] = expected[..., :20] = -np.inf
    actual[1, 1, 30] = expected[1, 1, 30] = np.finfo(dtype).min
    np.save("a.npy", actual)
    np.save("e.npy", np.asfortranarray(expected))
    a, e = (log_softmax(side[..., 20:].astype("f8"), axis=-1) for side in (actual, expected))
    kl, agrees = (np.exp(e) * (e - a)).sum(-1), a.argmax(-1) == e.argmax(-1)
    for run in (cli, small_blocks, on_gpu):
        (found,) = run.json("diff", "a.npy", "e.npy", "--logits", "--no-hints", code=1)["tensors"]
        assert found["logits"] == {
            "mean_kl": pytest.approx(kl.mean(), rel=1e-10),
            "max_kl": pytest.approx(kl.max(), rel=1e-10),
            "top1": agrees.mean(),
            "first_disagreement": np.argwhere(~agrees)[0].tolist(),
        }
    for rule, passes, fails in (
        ("--max-kl", kl.mean() * 1.01, kl.mean() * 0.99),
        ("--min-top1", agrees.mean(), 1),
    ):
        assert "logits   KL mean" in cli("diff", "a.npy", "e.npy", rule, passes).out
        cli("diff", "a.npy", "e.npy", rule, fails, code=1)


def test_rules_on_logits_pass_a_shift_and_nothing_that_they_cannot_judge(cli):
    scores = seeded().normal(size=(4, 30))
    save({"x": scores + 100}, {"x": scores})
    cli(*SIDES, "--max-kl", 1e-12, "--min-top1", 1)
    cli(*SIDES, "--max-kl", 1e-12, "--rtol", 0.1, code=1)
    for actual, expected in ((1.0, 2.0), ([[1.0]], [[2.0]]), ([1, np.nan], [1.0, 2]), ([1j, 2], [2j, 2])):
        save({"x": actual}, {"x": expected})
        cli(*SIDES, "--max-kl", 9, code=1)


@pytest.mark.parametrize("run", [Cli(), Cli("--memory", "8K"), on_gpu], ids=["cpu", "small", "gpu"])
def test_a_mask_leaves_out_padding(run, device):
    random, kept = seeded(), np.arange(6) < np.array([[6], [3]])
    expected = {"hidden": random.normal(size=(2, 6, 20)).astype("f4"), "pooled": np.ones((2, 20), "f4")}
    hidden = expected["hidden"] + random.normal(0, 0.01, (2, 6, 20)).astype("f4")
    save(expected | {"hidden": np.where(kept[..., None], hidden, np.nan)}, expected)
    np.save("mask.npy", kept.astype("i8"))
    run(*SIDES, "--max-rel-l2", 0.02, code=1)
    words = ("--max-rel-l2", 0.02, "--logits")
    found = run.json(*SIDES, *words, "--mask", "mask.npy")["tensors"][0]
    save({"x": hidden[kept]}, {"x": expected["hidden"][kept]})
    (alone,) = run.json(*SIDES, *words)["tensors"]
    for key in ("rel_l2", "rmse", "mean_error", "max_abs"):
        assert found[key] == pytest.approx(alone[key])
    assert found["rows"]["median_rel_l2"] == pytest.approx(alone["rows"]["median_rel_l2"])
    assert found["logits"]["mean_kl"] == pytest.approx(alone["logits"]["mean_kl"])
    assert "(2, 6)" in run.fails(*SIDES, "--mask", "mask.npy")
    assert "all zeros" in run.fails(*SIDES, "--mask", "mask.npy[1, 3:]")


def test_a_hint_under_a_mask_and_a_mask_in_python(cli):
    expected, kept = seeded().normal(size=(9, 40)), np.arange(9) < 7
    actual = np.where(kept[:, None], expected + 2, 77)
    save({"x": actual}, {"x": expected})
    np.save("mask.npy", kept)
    (hint,) = cli.json(*SIDES, "--mask", "mask.npy", code=1)["tensors"][0]["hints"]
    assert (hint["kind"], hint["offset"]) == ("scaled", 2)
    confirm(cli, hint)
    tensorcli.assert_close(actual, expected + 2, mask=kept)


def test_options_for_the_tensors_that_a_pattern_matches(cli):
    x = seeded().normal(size=(4, 4))
    expected = {"mlp.weight": x, "attn.weight": x, "attn.bias": x[0], "2": x}
    save(expected | {"mlp.weight": x.T, "attn.weight": x * 1.01}, expected)

    def failing(*words):
        return [
            each["name"]
            for each in cli.json(*SIDES, *words, code=None)["tensors"]
            if each["status"] == "different"
        ]

    assert failing("--transpose", "mlp.*=1,0") == failing("--transpose", "2=mlp=1,0") == ["attn.weight"]
    assert failing("--transpose", "2=1,0") == ["attn.weight", "2"]
    for option, enough in (("--rtol", 0.02), ("--atol", 0.1), ("--ulp", 2**50), ("--max-rel-l2", 0.02)):
        assert failing(option, f"attn={enough}") == ["mlp.weight"]
        assert failing(option, f"attn.w*={enough}", option, 0) == ["mlp.weight"]
        assert failing(option, enough, option, "attn.weight=0") == ["mlp.weight", "attn.weight"]
    report = cli(*SIDES, "--rtol", "attn=0.02", "--transpose", "mlp=1,0").out
    assert "rtol 0.02 for attn; otherwise exact" in report
    assert "matches no tensor" in cli.fails(*SIDES, "--rtol", "norm=1")
    tensorcli.assert_close("a.npz", "e.npz", rtol={"attn": 0.02}, transpose={"mlp.*": (1, 0)})


def test_markdown_is_appended_and_names_stay_text(cli):
    names = [
        "plain.0_a",
        "a|b",
        "<img src=x>",
        "`x` *y* _z_",
        "[l](u) ![i](u)",
        "back\\|",
        "@all #1 :x: $a$ &amp;",
    ]
    x = seeded().normal(size=(4, 20))
    save(
        {name: x * (2 if at else 1) for at, name in enumerate(names)} | {"two\nlines": x},
        dict.fromkeys(names, x),
    )
    Path("summary.md").write_text("Earlier")
    cli(*SIDES, "--markdown", "summary.md", "--rtol", "a|b=0.1", code=1)
    blocks = MarkdownIt("commonmark").enable("table").parse(text := Path("summary.md").read_text())
    inline = [block.children for block in blocks if block.type == "inline"]
    assert text.startswith("Earlier\n") and "**FAILED**" in text and "It is EXPECTED times 2" in text
    assert {each.content for line in inline for each in line if each.type == "html_inline"} == {
        "<code>",
        "</code>",
    }
    kinds = {each.type for line in inline for each in line}
    assert kinds <= {"text", "code_inline", "html_inline", "strong_open", "strong_close", "softbreak"}
    cells = ["".join(each.content for each in line if each.type != "html_inline") for line in inline]
    assert {*names, "two\\nlines"} <= set(cells)
    assert "tensor file" in cli.fails(*SIDES, "--markdown", "e.npz")


def test_a_partner_that_does_not_fit_the_row_stands_below_it(cli, empty_folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name, partner = "a" * 40, "b" * 60
    np.savez("a.npz", **{name: np.arange(4.0)})
    np.savez("e.npz", **{partner: np.arange(4.0)})
    lines = cli("diff", "a.npz", "e.npz", "--match", "values", "--table").out.splitlines()
    assert name in lines[1] and lines[2].strip() == f"with {partner}"
