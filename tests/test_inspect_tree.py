"""`inspect` of whole models: the tree of names, its folds, and totals."""

import json
import math
import re
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest

from tensorcli.render.reports.phrases import short_count
from tests.matrix import save_h5, seeded, set_attrs


def save_shapes(path, shapes, dtype="BF16"):
    """A safetensors file of any size, which takes no room on disk."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape) * int(dtype[-2:]) // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def layers(prefix, count, shapes):
    return {f"{prefix}.{at}.{name}": shape for at in range(count) for name, shape in shapes.items()}


def with_biases(weights):
    return {
        f"{name}.{part}": shape[:1] if part == "bias" else shape
        for name, shape in weights.items()
        for part in ("weight", "bias")
    }


def smollm():
    matrices = {"mlp.down": (576, 1536), "mlp.gate": (1536, 576), "mlp.up": (1536, 576)}
    matrices |= {f"self_attn.{name}": (192 if name in "kv" else 576, 576) for name in "qkvo"}
    layer = {f"{name}_proj.weight": shape for name, shape in matrices.items()}
    layer |= {f"{name}_layernorm.weight": (576,) for name in ("input", "post_attention")}
    ends = {"model.embed_tokens.weight": (49152, 576), "model.norm.weight": (576,)}
    return ends | layers("model.layers", 30, layer)


def bert():
    layer = {f"attention.self.{name}": (768, 768) for name in ("query", "key", "value")}
    layer |= {"attention.output.dense": (768, 768), "attention.output.LayerNorm": (768,)}
    layer |= {"intermediate.dense": (3072, 768), "output.dense": (768, 3072), "output.LayerNorm": (768,)}
    sizes = {"word": 30522, "position": 512, "token_type": 2}
    ends = {f"bert.embeddings.{name}_embeddings.weight": (size, 768) for name, size in sizes.items()}
    ends |= with_biases({"bert.embeddings.LayerNorm": (768,), "bert.pooler.dense": (768, 768)})
    return ends | layers("bert.encoder.layer", 12, with_biases(layer))


def whisper():
    def attention(name):
        weights = {f"{name}.{part}_proj": (384, 384) for part in ("q", "v", "out")}
        return with_biases(weights | {f"{name}_layer_norm": (384,)}) | {f"{name}.k_proj.weight": (384, 384)}

    layer = attention("self_attn")
    layer |= with_biases({"fc1": (1536, 384), "fc2": (384, 1536), "final_layer_norm": (384,)})
    shapes = with_biases({"model.encoder.conv1": (384, 80, 3), "model.encoder.conv2": (384, 384, 3)})
    shapes["model.decoder.embed_tokens.weight"] = (51865, 384)
    for side, positions, more in (("encoder", 1500, {}), ("decoder", 448, attention("encoder_attn"))):
        shapes[f"model.{side}.embed_positions.weight"] = (positions, 384)
        shapes |= with_biases({f"model.{side}.layer_norm": (384,)})
        shapes |= layers(f"model.{side}.layers", 4, layer | more)
    return shapes


def experts():
    expert = {f"w{at}.weight": (1024, 3584) if at == 2 else (3584, 1024) for at in (1, 2, 3)}
    layer = layers("block_sparse_moe.experts", 8, expert) | {"block_sparse_moe.gate.weight": (8, 1024)}
    return layers("model.layers", 12, layer)


def tree_rows(text):
    return text.split("\n\n")[0].splitlines()[2:]


def names_shown(text):
    """Every name that the tensors' rows stand for, with its shape."""
    found, above = {}, []
    for row in tree_rows(text):
        twig, label, times, rest = re.fullmatch(r"([│ ]*[├└]─ )(\S+)(?: ×(\d+))? +(.*)", row).groups()
        names = [""]
        for part in re.findall(r"[^./]+[./]?", label):
            stem, end = re.fullmatch(r"(.*?)([./]?)", part).groups()
            choices = stem.strip("{}").split(",")
            if numbered := re.fullmatch(r"([^\d{]*)(\d+(?:[-,]\d+)+)", stem):
                spans = [list(map(int, run.split("-"))) for run in numbered[2].split(",")]
                choices = [f"{numbered[1]}{at}" for span in spans for at in range(span[0], span[-1] + 1)]
            names = [name + choice + end for name in names for choice in choices]
        assert len(names) == int(times or 1)
        above[len(twig) // 3 - 1 :] = []
        names = [start + name for start in (above[-1] if above else [""]) for name in names]
        above.append([name if name.endswith("/") else f"{name}." for name in names])
        if shape := re.match(r"\(.*?\)", rest):
            assert not found.keys() & set(names)
            found |= dict.fromkeys(names, shape[0])
    return found


@pytest.mark.parametrize(
    ("model", "fold"),
    [(smollm, "layers.0-29"), (bert, "layer.0-11"), (whisper, "layers.0-3"), (experts, "experts.0-7")],
)
def test_a_published_model_fits_one_screen_and_loses_nothing(cli, monkeypatch, model, fold):
    monkeypatch.setenv("COLUMNS", "80")
    save_shapes("model.safetensors", shapes := model())
    folded, whole = (cli("inspect", "model.safetensors", *words).out for words in ([], ["--all"]))
    assert fold in folded and len(folded.splitlines()) <= 48 and "×" not in whole
    for text in (folded, whole):
        assert max(map(len, text.splitlines())) <= 80
        assert names_shown(text) == {name: str(shape) for name, shape in shapes.items()}
        assert f"{len(shapes)} tensors, {sum(map(math.prod, shapes.values())):,} values" in text


@pytest.mark.parametrize("seed", range(12))
def test_any_names_are_all_shown(cli, monkeypatch, seed):
    random = seeded("names", seed)
    monkeypatch.setenv("COLUMNS", str(random.choice([64, 80, 160])))
    parts = ["0", "1", "2", "4", "x1", "x2", "x3", "attention", "bias"]
    names = (".".join(random.choice(parts, random.integers(1, 5))) for _ in range(random.choice([20, 300])))
    shapes = {name: (int(random.choice([1, 1, 1, 2])),) for name in names}
    save_shapes("x.safetensors", shapes)
    text = cli("inspect", "x.safetensors", *["--sort", "size"] * (seed % 2)).out
    if "Similar layers" in text:
        counts = [re.search(r"─ \S+(?: ×(\d+))? +\(", row) for row in tree_rows(text)]
        assert sum(int(found[1] or 1) for found in counts if found) == len(shapes)
    else:
        assert names_shown(text) == {name: str(shape) for name, shape in shapes.items()}


def test_layers_that_differ_a_little_fold_into_one_screen(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shapes = {}
    for stage, count in enumerate((3, 4, 6, 3), 1):
        width = 32 << stage
        block = {"conv1.weight": (width, 4 * width, 1, 1), "conv2.weight": (width, width, 3, 3)}
        block |= with_biases({"bn1": (width,), "bn2": (2 * width,), "bn3": (3 * width,)})
        shapes |= layers(f"layer{stage}", count, block)
        shapes[f"layer{stage}.0.downsample.weight"] = (width, 8)
    save_shapes("x.safetensors", shapes)
    text = cli("inspect", "x.safetensors").out
    assert len(text.splitlines()) < 20 and max(map(len, text.splitlines())) <= 80 and "--all" in text
    total = short_count(sum(math.prod(shape) for name, shape in shapes.items() if "conv2" in name))
    assert re.search(rf"conv2.weight ×16 +\(\*, \*, 3, 3\) +bfloat16 +{total} ", text)
    assert re.search(r"downsample.weight ×4 +\(\*, 8\)", text)
    assert "*" not in cli("inspect", "x.safetensors:layer4").out


def test_dicts_with_no_tensor_are_shown_only_on_request(cli):
    checkpoint = Path(__file__).parent.parent / "samples/epoch_3.ckpt"
    text = cli("inspect", checkpoint).out
    assert "param_groups" not in text and "2 groups with no tensor" in text
    for option in ("--attrs", "--all"):
        assert "param_groups" in cli("inspect", checkpoint, option).out


def test_a_scaled_tensor_has_the_size_of_its_type(cli):
    np.savez("x.npz", w=np.ones(4, "i1"), w_scale=0.5)
    assert cli.json("inspect", "x.npz", "--scale", "{name}_scale")["totals"]["nbytes"] == 4


def test_only_what_is_alike_folds(cli):
    tensors = {f"blk.{at}.w": np.zeros(2, "f2" if at in (2, 5) else "f4") for at in range(8)}
    save_h5("x.h5", **tensors, fc1=[1], fc2=[1], **{f"step_{at}00": [1] for at in range(1, 30)})
    text = cli("inspect", "x.h5").out
    assert re.findall(r"─ (\S+(?: ×\d+)?)", text) == [
        *("blk", "0-1,3-4,6-7.w ×6", "2,5.w ×2", "fc1", "fc2", "step_100,200,…,2900 ×29")
    ]
    assert "×" not in cli("inspect", "x.h5", "--stats").out
    set_attrs("x.h5", "step_500", loss=0.25)
    assert re.search(r"step_500 .*\n.*@loss = 0.25", cli("inspect", "x.h5", "--attrs").out)


def test_odd_dots_stay_in_their_names(cli):
    save_h5("x.h5", **{name: [1] for name in (".hidden", "a..b", "end.", "w", "w.scale")})
    assert re.findall(r"─ (\S+)", cli("inspect", "x.h5").out) == [".hidden", "a..b", "end.", "w", "w.scale"]


@pytest.mark.parametrize("depth", [1, 2, 3, 9])
def test_modules_share_out_the_totals(cli, depth):
    save_shapes("x.safetensors", shapes := smollm())
    expected = {}
    for name, shape in shapes.items():
        expected.setdefault(".".join(name.split(".")[:depth]), []).append(math.prod(shape))
    listing = cli.json("inspect", "x.safetensors", "--depth", depth, "--sort", "size")
    assert {module.pop("name"): module for module in listing["modules"]} == {
        name: {"tensors": len(counts), "count": sum(counts), "nbytes": 2 * sum(counts)}
        for name, counts in expected.items()
    }
    assert listing["totals"] == {"tensors": 272, "count": 134_515_008, "nbytes": 269_030_016}
    for key in ("modules", "tensors"):
        sizes = [each["nbytes"] for each in listing[key]]
        assert sizes == sorted(sizes, reverse=True)
    assert "modules" not in cli.json("inspect", "x.safetensors")


def test_where_the_parameters_are(cli):
    save_shapes("x.safetensors", smollm())
    assert tree_rows(cli("inspect", "x.safetensors", "--depth", "2", "--sort", "size").out) == [
        "└─ model                                    135M  256.6 MiB",
        "   ├─ layers        270 tensors  bfloat16   106M  202.6 MiB",
        "   ├─ embed_tokens  1 tensor     bfloat16  28.3M     54 MiB",
        "   └─ norm          1 tensor     bfloat16    576    1.1 KiB",
    ]


def test_depth_counts_from_the_group_and_pools_statistics(cli):
    first, second = np.array([1.0, 2, 0, np.nan]), np.array([100, -7], "i1")
    save_h5("x.h5", **{"run__a.x": first, "run__a.y": second, "run__b": [5.0], "other": [1]})
    modules = cli.json("inspect", "x.h5:run", "--depth", "1")["modules"]
    assert [(module["name"], module["count"]) for module in modules] == [("run/a", 6), ("run/b", 1)]
    row = tree_rows(cli("inspect", "x.h5:run", "--depth", "1", "--stats").out)[0]
    both = np.concatenate([first[:3], second])
    figures = ["-7", "100", f"{both.mean():.4g}", f"{both.std():.4g}", "1"]
    assert row.split()[1:] == [
        "a",
        "2",
        "tensors",
        "mixed",
        "6",
        "34",
        "B",
        *figures,
        *["1", "with", "NaN", "or", "Inf"],
    ]


def test_a_long_listing_offers_a_depth_that_fits(cli):
    names = {f"stage.{a}.block.{b}.w": (ord(a), ord(b)) for a in "abcdefghi" for b in "abcdefghi"}
    save_shapes("x.safetensors", names)
    depth = re.search(r"--depth (\d+)", cli("inspect", "x.safetensors").out)[1]
    assert len(tree_rows(cli("inspect", "x.safetensors", "--depth", depth).out)) == 10


def test_groups_nested_deeper_than_python_recurses(cli):
    save_shapes("x.safetensors", {"a." * 1500 + end: (1,) for end in "xyz"})
    assert "3 tensors" in cli("inspect", "x.safetensors").out


def test_an_encoding_is_listed_with_its_stored_size_and_a_vocabulary_is_abridged(cli):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter("x.gguf", "llama")
    writer.add_token_list([f"token{at}" for at in range(5000)])
    writer.add_tensor("w", np.zeros((2, 144), "u1"), raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.add_tensor("b", np.zeros(2, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    text = cli("inspect", "x.gguf", "--attrs").out
    assert re.search(r"w +\(2, 256\) +Q4_K +512 +288 B\n", text) and re.search(r"\n  Q4_K .* 288 B\n", text)
    assert re.search(r'"token23", …\] \(.*5,?000', text) and len(text) < 1500
    assert "Q4_K, read as float32" in cli("inspect", "x.gguf:w").out
    (tensor,) = cli.json("inspect", "x.gguf:w")["tensors"]
    assert (tensor["dtype"], tensor["nbytes"], tensor["storage"]["encoding"]) == ("float32", 2048, "Q4_K")


def test_a_folded_row_says_only_what_holds_for_all(cli):
    with h5py.File("x.h5", "w") as file:
        for at, values in enumerate([np.zeros(500), np.arange(500.0)]):
            file.create_dataset(f"{at}/x", data=values, compression="gzip")
    text = cli("inspect", "x.h5").out
    assert "0-1/ ×2" in text and "gzip" in text and "stored" not in text


def test_counts_are_short():
    counts = [0, 999, 1000, 999_499, 999_500, 7_241_732_096, 10**16]
    assert list(map(short_count, counts)) == ["0", "999", "1K", "999K", "1M", "7.24B", "1e+16"]
