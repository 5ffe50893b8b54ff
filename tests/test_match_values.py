"""`diff --match values`, and the rules that it saves."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.matrix import seeded

MATCH = ("diff", "a.safetensors", "e.safetensors", "--match", "values")


def save(actual, expected):
    for path, tensors in (("a.safetensors", actual), ("e.safetensors", expected)):
        save_file({name: np.array(x, order="C") for name, x in tensors.items()}, path)


def outcome(cli, *words, code=0):
    """For each name: its status, and its partner and how they pair."""
    found = cli.json(*MATCH, *words, code=code)["tensors"]
    return {each["name"]: (each["status"], *list((each["matched"] or {}).values())[:2]) for each in found}


def drawn(random, *shapes):
    return [random.normal(size=shape).astype("f4") for shape in shapes]


@pytest.mark.parametrize(
    ("dtype", "words"),
    [
        ("f4", []),
        (ml_dtypes.bfloat16, ["--max-rel-l2", 0.01]),
        ("f2", ["--ulp", 1]),
        ("f2", ["--atol", 0.01]),
    ],
)
def test_each_way_of_pairing(cli, dtype, words):
    shapes = (5, 7), (300, 300), (6, 6), (8, 4, 3, 3), (8, 4, 1, 1), (12, 8), (9,), (4, 5), ()
    same, large, square, conv, point, heads, named, turned, scalar = drawn(seeded(), *shapes)
    pairs = {
        "same": (same, same, "same"),
        "large": (large.T, large, "transposed"),
        "square": (square.T, square, "transposed"),
        "conv": (conv.transpose(2, 3, 1, 0), conv, "transposed"),
        "point": (point[..., 0, 0], point, "reshaped"),
        "heads": (heads.T.reshape(8, 3, 4), heads, "transposed"),
        "scalar": (scalar, scalar, "same"),
    }
    actual = {f"port.{name}": pair[0] for name, pair in pairs.items()} | {"named": named, "turned": turned.T}
    expected = {name: pair[1] for name, pair in pairs.items()} | {"named": named, "turned": turned}
    save({name: x.astype(dtype) for name, x in actual.items()}, expected)
    found = {name: rest for name, (_, *rest) in outcome(cli, "--any-dtype", *words).items()}
    wanted = {f"port.{name}": [name, pair[2]] for name, pair in pairs.items()}
    assert found == wanted | {"named": ["named", "same"], "turned": ["turned", "transposed"]}
    assert "--match values" in cli(*MATCH[:3], code=1).out
    if words:
        outcome(cli, "--any-dtype", code=1)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose], ids=["plain", "transposed"])
@pytest.mark.parametrize("rows", [(8, 8, 8), (12, 4, 4)], ids=["equal", "grouped"])
@pytest.mark.parametrize("fused_side", [0, 1])
def test_a_fused_tensor_pairs_with_all_its_parts(cli, turn, rows, fused_side):
    weights = dict(zip("qkv", drawn(seeded(), *((count, 10) for count in rows)), strict=True))
    parts = weights | {f"{name}.bias": np.zeros(len(x), "f4") for name, x in weights.items()}
    fused = {"qkv": turn(np.vstack(list(weights.values()))), "qkv.bias": np.zeros(sum(rows), "f4")}

    def statuses(parts, code):
        save(*((parts, fused) if fused_side else (fused, parts)))
        return sorted((status, *rest[1:]) for status, *rest in outcome(cli, code=code).values())

    assert statuses(parts, 0) == [("equal", "slice")] * 6
    for name in weights:
        fewer = {key: x for key, x in parts.items() if key != name}
        assert statuses(fewer, 1) == [("equal", "slice")] * 5 + [("missing" if fused_side else "extra",)]
    parts["k"] = parts["k"].copy()
    parts["k"][0, -1] += 1
    assert statuses(parts, 1) == [("different", "slice")] + [("equal", "slice")] * 5


def test_stacked_experts(cli):
    (experts,) = drawn(seeded(), (7, 4, 6))
    save({f"expert.{at}": x for at, x in enumerate(experts)}, {"experts": experts})
    found = cli.json(*MATCH)["tensors"]
    assert [each["matched"]["slice"] for each in found] == [f"{at}:{at + 1}" for at in range(7)]


def test_any_one_changed_value_fails(cli):
    (x,) = drawn(seeded(), (5, 8))
    for at in range(x.size):
        changed = x.copy()
        changed.flat[at] = np.nextafter(x.flat[at], 9)
        save({"a": changed.T}, {"e": x})
        cli(*MATCH, code=1)


def test_identical_tensors_pair_by_their_neighbours_and_names(cli):
    weights, zeros = drawn(seeded(), *[(4, 4)] * 3), np.zeros(4, "f4")
    actual, expected = (
        {"final_norm.beta": zeros, "start.offset": zeros},
        {"norm_final.b": zeros, "z_start.o": zeros},
    )
    for at, weight in enumerate(weights):
        actual |= {f"layer{at + 1}.weight": weight, f"layer{at + 1}.bias": zeros}
        expected |= {f"stage.{at}.weight": weight, f"stage.{at}.bias": zeros}
    save(actual, expected)
    partners = {name: partner for name, (_, partner, _) in outcome(cli).items()}
    assert partners == dict(zip(actual, expected, strict=True))


@pytest.mark.parametrize("size", [500, 70_000])
def test_tensors_that_samples_cannot_tell_apart(cli, size):
    spikes = np.zeros((4, size), "f4")
    spikes[range(4), range(1, 5)] = 1
    save({f"a{at}": x for at, x in enumerate(spikes)}, {f"e{3 - at}": x for at, x in enumerate(spikes)})
    assert outcome(cli) == {f"a{at}": ("equal", f"e{3 - at}", "same") for at in range(4)}


def test_the_nearest_of_many_that_would_pass(cli):
    random = seeded()
    gains = (1 + 0.01 * random.normal(size=(300, 32))).astype("f4")
    order = random.permutation(300)
    save(
        {f"a{at}": gains[to].astype("f2") for at, to in enumerate(order)},
        {f"e{at}": x for at, x in enumerate(gains)},
    )
    found = outcome(cli, "--any-dtype", "--max-rel-l2", 0.05)
    assert [found[f"a{at}"][1] for at in range(300)] == [f"e{to}" for to in order]


def test_what_has_no_partner_stays_as_it_is(cli):
    x, y, z = drawn(seeded(), (4, 4), (4, 4), (3, 4))
    save(
        {"a": x, "copy": x, "both": y, "odd": z, "nan": x * np.nan},
        {"a2": x, "both": x + 1, "odd": y, "one": x * 0},
    )
    statuses = {name: found[0] for name, found in outcome(cli, code=1).items()}
    assert statuses == {
        "a": "equal",
        "copy": "extra",
        "both": "different",
        "odd": "shape",
        "nan": "extra",
        "one": "missing",
    }


def saved_rules(cli, partners, kept=()):
    values = {name: np.full(3, at) for at, name in enumerate([*partners, *kept])}
    # Tensors of one name are paired by it unless their shapes differ.
    values = {name: np.resize(x, 3 + x[0] % 50) for name, x in values.items()}
    save(values, {partners.get(name, name): x for name, x in values.items()})
    cli(*MATCH[:3], "--save-rules", "rules.txt")
    cli(*MATCH[:3], "--rename", "1=@rules.txt")
    return [line for line in Path("rules.txt").read_text().splitlines() if not line.startswith("#")]


def test_few_rules_rename_a_whole_model(cli):
    parts = {"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "mlp.up_proj": "ffn_up"}
    partners = {
        f"model.layers.{at}.{old}.{leaf}": f"blk.{at}.{new}.{leaf}"
        for at, (old, new), leaf in itertools.product(range(12), parts.items(), ("weight", "bias"))
    }
    assert len(saved_rules(cli, partners | {"lm_head.weight": "output.weight"}, ["model.layers.norm"])) <= 5
    assert len(saved_rules(cli, {f"module.{name}": name for name in partners})) == 1
    assert len(saved_rules(cli, {f"net.{name}.kernel": f"{name}.weight" for name in "abcdef"})) == 2
    assert "tensor file" in cli.fails(*MATCH[:3], "--save-rules", "e.safetensors")


def test_rules_hold_for_any_names(cli):
    random, words = (
        seeded(),
        ["a", "b", "0", "1", "10", "x_1", "é", "$1", "\\", "&", "|", "(", "a b", "#", "^", "~"],
    )
    for _ in range(15):
        drawn_names = (
            random.choice([".", "_"]).join(random.choice(words, random.integers(1, 4))) for _ in range(24)
        )
        names = list(dict.fromkeys(map(str, drawn_names)))
        # The two sides share some names, which other tensors have.
        count = len(names) // 2
        saved_rules(cli, dict(zip(names[:count], names[3 : count + 3], strict=True)), names[count + 3 :])
    saved_rules(cli, {"p": "q", "q": "p"})


def test_onnx_constants_do_not_fail_and_initializers_do(cli):
    onnx = pytest.importorskip("onnx")
    from tests.test_onnx import constant
    from tests.test_onnx import save as save_onnx

    weight, gain = drawn(seeded(), (4, 6), (6,))
    tensor, node = onnx.numpy_helper.from_array, onnx.helper.make_node
    nodes = [constant("two", value_float=2.0), constant("folded", value=tensor(gain))]
    nodes += [
        node("MatMul", ["x", "onnx::MatMul_7"], ["y"], "/fc/MatMul"),
        node("Mul", ["y", "folded"], ["z"]),
    ]
    save_file({"fc.weight": weight, "gain": gain}, "e.safetensors")
    save_onnx([tensor(weight.T.copy(), "onnx::MatMul_7")], nodes)
    assert "1 of the graph's constants" in cli("diff", "m.onnx", *MATCH[2:]).err
    users = {each["name"]: each["used_by"] for each in cli.json("inspect", "m.onnx")["tensors"]}
    assert users == {"onnx::MatMul_7": ["/fc/MatMul"], "two": [], "folded": ["Mul_z"]}
    assert all("/fc/MatMul" in cli("inspect", each).out for each in ("m.onnx", "m.onnx:onnx::MatMul_7"))
    save_onnx([tensor(weight.T.copy(), "onnx::MatMul_7"), tensor(gain + 1, "more")], nodes)
    cli("diff", "m.onnx", *MATCH[2:], code=1)
