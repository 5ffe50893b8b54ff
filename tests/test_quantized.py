"""Quantized checkpoints read as their weights, and keep their parts."""

import json
import os
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors

import tensorcli
from tests import pytorch_files
from tests.conftest import Cli
from tests.model_files import assert_same, check_regions, counting_reads, peak_memory
from tests.models import assert_holds, saved
from tests.opening import open_container
from tests.quantized_files import E4M3, SCHEMES, sample, write_config, write_model, write_original

pytest_plugins = ["tests.remote_rigs", "tests.engine_rigs"]
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)
FILE = "q/model.safetensors"


def stored(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def listed(cli, *arguments):
    return {each["name"]: each for each in cli.json("inspect", *arguments)["tensors"]}


@every_scheme
def test_a_weight_has_its_own_name_shape_and_values(cli, scheme):
    tensors = write_model("q", weight := sample(scheme), shards=3)
    found, name = listed(cli, "q"), f"fc.{weight.name}"
    assert sorted(found) == ["fc.bias", name]
    assert (found[name]["dtype"], tuple(found[name]["shape"])) == ("float32", weight.values.shape)
    assert found[name]["storage"]["encoding"] == weight.encoding
    assert sorted(found[name]["storage"]["parts"]) == sorted(tensors.keys() - {"fc.bias"})
    assert found[name]["storage"]["stored_bytes"] == sum(part.nbytes for part in weight.parts.values())
    assert sorted(listed(cli, "q", "--stored")) == sorted(tensors)
    for part, values in tensors.items():
        assert_same(tensorcli.load(f"q:{part}", stored=part == name), np.asarray(values))
    check_regions(open_container("q").find(name).open(), weight.values, count=40)


@every_scheme
def test_a_diff_against_the_original_needs_no_option(cli, web, scheme):
    write_model("site/q", weight := sample(scheme), shards=2, others={"fc.input_scale": np.float32(2)})
    write_original("site/o", weight._replace(values=weight.values * np.float32(1.125)))
    for where, run in (("site", Cli("--memory", "64K")), (web.url, cli)):
        line = ("diff", f"{where}/q/", f"{where}/o/", "--any-dtype", "--table", "--max-rel-l2")
        assert "0.111" in run(*line, "0.2").out
    cli(*line, "0.1", code=1)


@every_scheme
def test_a_copy_keeps_the_parts_unless_it_converts(cli, scheme):
    write_model("q", weight := sample(scheme), others={"fc.input_scale": np.float32(2)})
    if scheme == "compressed int8":
        shutil.copy("q/config.json", ".")
    cli("copy", "q", "same.safetensors")
    assert stored("same.safetensors") == stored(FILE)
    cli("copy", "q", "q/renamed.safetensors", "--rename", "s/^fc/layers.0.fc/")
    assert stored("q/renamed.safetensors") == {
        f"layers.0.{name}": each for name, each in stored(FILE).items()
    }
    real = {f"fc.{weight.name}": weight.values, "fc.bias": np.arange(3, dtype="f4")}
    for output, options in (("real.npz", []), ("real.safetensors", ["--decode"])):
        assert "without activations' scales" in cli("copy", "q", output, *options).err
        assert_holds(output, real)
    cli("copy", "q", "half/model.safetensors.index.json", "--dtype", "bf16")
    assert_same(tensorcli.load(f"half:fc.{weight.name}"), weight.values.astype(ml_dtypes.bfloat16))


def test_a_model_that_goes_from_a_folder_to_a_folder_stays_a_model(cli, web):
    write_model("site/q", weight := sample("gptq"))
    shard = "model-00001-of-00001.safetensors"
    for source, output in (("site/q/", "near"), (f"{web.url}/q/", "far")):
        cli("copy", source, f"{output}/", "--dtype", "bf16")
        assert sorted(os.listdir(output)) == [shard, "model.safetensors.index.json"]
        assert_same(tensorcli.load(f"{output}:fc.weight"), weight.values.astype(ml_dtypes.bfloat16))
    assert "--overwrite" in cli.fails("copy", "site/q", "near/")
    cli("copy", "site/q", "near/", "--overwrite")
    assert stored(f"near/{shard}") == stored(f"site/{FILE}")
    write_original("plain", weight)
    for number, source in enumerate((["plain"], [f"site/{FILE}"], ["site/q", "--stored"])):
        cli("copy", *source, f"{number}/")
        assert "fc.bias.npy" in os.listdir(str(number))


@pytest.mark.parametrize("scheme", ["fp8 block", "gptq", "nf4"])
def test_a_copy_that_the_parts_cannot_follow_has_real_values(cli, scheme):
    write_model("q", weight := sample(scheme))
    cli("copy", "q:fc.weight", "o.safetensors:w")
    cli("copy", "q:fc.weight[:8]", "o.safetensors:top.weight")
    cli("copy", "q:fc.weight", "o.safetensors:turned.weight", "--transpose", "1,0")
    values = weight.values
    assert_holds("o.safetensors", {"w": values, "top.weight": values[:8], "turned.weight": values.T})


@pytest.mark.parametrize("scheme", ["gptq", "awq", "nf4", "int8", "fp8 block"])
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_bigcode"])
def test_the_layers_of_gpt2_have_their_inputs_first(cli, scheme, model_type):
    weight = sample(scheme)
    write_config("q", None)
    saved(FILE, {f"h.0.c_fc.{name}": part for name, part in weight.parts.items()})
    config = {"model_type": model_type, "quantization_config": weight.config}
    Path("q/config.json").write_text(json.dumps(config))
    is_turned = model_type == "gpt2" and scheme != "fp8 block"
    assert_same(tensorcli.load("q:h.0.c_fc.weight"), weight.values.T if is_turned else weight.values)
    cli("copy", "q", "q/renamed.safetensors", "--rename", "s/c_fc/up/")
    cli("diff", "q/renamed.safetensors:h.0.up.weight", f"{FILE}:h.0.c_fc.weight")


def test_a_copy_says_when_it_leaves_the_configuration_behind(cli):
    write_model("q", sample("gptq"))
    assert "config.json" in cli("copy", "q", "o.safetensors").err
    assert "config.json" in cli.fails("reduce", "o.safetensors:fc.weight")
    cli("copy", "o.safetensors", "q/again.safetensors")
    cli("diff", "q/again.safetensors", FILE)


@pytest.mark.parametrize("scheme", ["gptq", "awq", "fp8 block", "nf4"])
def test_models_are_averaged_and_joined_by_their_weights(cli, scheme):
    first, second = sample(scheme), sample(scheme, seed=1)
    write_model("a", first)
    write_model("b", second)
    cli("reduce", "a", "b", "--across", "--op", "mean", "--keep-dtypes", "-o", "mean.safetensors")
    mean = ((first.values.astype(float) + second.values) / 2).astype("f4")
    assert_holds("mean.safetensors", {"fc.weight": mean, "fc.bias": np.arange(3, dtype="f4")})
    cli("concat", "a:fc.weight", "b:fc.weight", "-o", "both.safetensors")
    assert_holds("both.safetensors", {"fc.weight": np.concatenate([first.values, second.values])})


@pytest.mark.parametrize("scheme", ["fp8 block", "gptq", "nf4 nested"])
def test_writing_into_a_file_and_removing_from_it_lose_no_part(cli, scheme):
    write_model("q", weight := sample(scheme))
    before = stored(FILE)
    np.save("x.npy", ones := np.ones(3, "f4"))
    cli("copy", "x.npy", f"{FILE}:extra")
    cli("copy", f"{FILE}:fc.weight", f"{FILE}:twin.weight")
    cli("diff", f"{FILE}:twin.weight", f"{FILE}:fc.weight")
    cli("copy", "x.npy[:1]", f"{FILE}:extra[2:]")
    cli("remove", f"{FILE}:extra", f"{FILE}:twin.weight")
    assert stored(FILE) == before
    assert "only read" in cli.fails("copy", "x.npy", f"{FILE}:fc.weight[0, :3]")
    assert "lose their meaning" in cli.fails("remove", f"{FILE}:fc.{list(weight.parts)[1]}")
    assert "exists already" in cli.fails("copy", "x.npy", f"{FILE}:fc.weight")
    cli("copy", "x.npy", f"{FILE}:fc.weight", "--force")
    assert_holds(FILE, {"fc.weight": ones, "fc.bias": np.arange(3, dtype="f4")})
    write_model("again", weight)
    assert "exists already" in cli.fails("copy", "again:fc.weight", FILE)
    cli("copy", "again:fc.weight", FILE, "--force")
    assert stored(FILE) == before
    cli("remove", f"{FILE}:*.weight")
    assert list(stored(FILE)) == ["fc.bias"]


def test_one_part_is_replaced_by_its_name_or_with_stored(cli):
    write_model("q", weight := sample("fp8 tensor"))
    saved("new.safetensors", {"codes": np.ones(weight.values.shape, E4M3), "scale": np.float32(3)})
    cli("copy", "new.safetensors:codes", f"{FILE}:fc.weight", "--force", "--stored")
    cli("copy", "new.safetensors:scale", f"{FILE}:fc.weight_scale", "--force")
    assert (tensorcli.load("q:fc.weight") == 3).all()
    write_model("other", other := sample("fp8 block"))
    cli("copy", "other:fc.weight", FILE, "--force")
    assert stored(FILE) == stored("other/model.safetensors") and other.parts.keys() != weight.parts.keys()


def test_folders_of_checkpoints_pytorch_files_and_pipes(cli):
    tensors = write_model("runs/q", weight := sample("gptq"))
    pytorch_files.save("runs/q/old.pt", {name: np.ascontiguousarray(each) for name, each in tensors.items()})
    os.rename("runs/q/model.safetensors", "runs/q/new.safetensors")
    assert sorted(listed(cli, "runs")) == [
        f"q/{a}/fc.{b}" for a in ("new", "old") for b in ("bias", "weight")
    ]
    assert len(listed(cli, "runs", "--stored")) == 2 * len(tensors)
    assert list(listed(cli, "runs:*/old/*.qzeros")) == ["q/old/fc.qzeros"]
    assert_same(tensorcli.load("runs:q/old/fc.weight"), weight.values)
    cli("copy", "runs", "runs/q/all.safetensors")
    assert sorted(stored("runs/q/all.safetensors")) == sorted(
        f"q/{a}/{b}" for a in ("new", "old") for b in tensors
    )
    cli("diff", "runs/q/all.safetensors:q/old", "runs/q/new.safetensors")
    write_model("f", weight := sample("fp8 block"))
    cli("copy", "-", "piped.npz", stdin=Path("f/model.safetensors").read_bytes())
    assert_same(np.load("piped.npz")["fc.weight"], weight.values)


@every_scheme
def test_a_part_that_is_missing_or_does_not_fit_is_refused_by_name(cli, scheme):
    weight = sample(scheme)
    name, (codes, *others) = f"fc.{weight.name}", weight.parts
    twin = {f"twin.{key}": part for key, part in weight.parts.items()}
    # Without these the rest still settles the values.
    spare = ("weight_format", "g_idx") if scheme != "gptq shuffled" else ()
    changes = [{key: None} for key in others if key not in spare]
    changes += [{key: np.resize(weight.parts[key], (5, 7))} for key in others]
    changes += [{codes: np.resize(weight.parts[codes], (5, 7))}] if scheme != "fp8 tensor" else []
    for change in changes:
        parts = {key: part for key, part in (weight.parts | change).items() if part is not None}
        write_model("q", weight._replace(parts=parts), others=twin)
        assert name in cli.fails("copy", "q", "o.safetensors", "--dtype", "bf16"), change.keys()
    assert name in cli("check", "q", code=None).out + cli("check", "q", code=None).err
    assert "error" in listed(cli, "q")[name] and "error" not in listed(cli, "q")[f"twin.{weight.name}"]


@pytest.mark.parametrize(
    ("scheme", "change", "words"),
    [
        *((scheme, None, "config.json") for scheme in ("gptq", "awq", "compressed")),
        ("fp8 short block", None, "not the blocks"),
        ("fp8 short block", {"weight_block_size": [8, 8]}, "not the blocks"),
        ("gptq", {"checkpoint_format": "marlin"}, "'marlin'"),
        ("gptq", {"bits": 8}, "do not fit"),
        ("gptq", {"bits": "4"}, "do not fit"),
        ("gptq v2", {"group_size": 32}, "group_size is 32"),
        ("gptq", {"quant_method": "qqq"}, "'qqq'"),
        ("awq", {"version": "GEMV"}, "'gemv'"),
        ("compressed", {"config_groups": [1]}, "no group"),
        ("compressed int8", {"quant_method": "quark"}, "'quark'"),
    ],
)
def test_what_the_file_does_not_settle_is_refused(cli, scheme, change, words):
    weight = sample(scheme, (32, 160))
    write_model("q", weight._replace(config=change and weight.config | change))
    said = cli.fails("reduce", "q:fc.weight")
    assert "fc.weight" in said and words in said
    cli("check", "q", "--stored")


def test_damaged_configurations_groups_and_unknown_schemes(cli):
    weight = sample("gptq")
    weight.parts["g_idx"][5] = 6
    write_model("q", weight)
    assert "fc.weight: its parts do not fit: its g_idx names the group 6" in cli.fails(
        "reduce", "q:fc.weight"
    )
    Path("q/config.json").write_text("{")
    assert "config.json is not valid JSON" in cli.fails("reduce", "q:fc.weight")
    mlx = {"l.weight": np.ones((2, 2), "u4"), "l.scales": np.ones(2), "l.biases": np.ones(2)}
    saved("mlx.safetensors", mlx)
    assert "quantized as mlx" in cli.fails("copy", "mlx.safetensors", "o.safetensors", "--dtype", "f16")
    cli("copy", "mlx.safetensors", "o.safetensors")
    assert_holds("o.safetensors", mlx)


@pytest.mark.parametrize(
    ("codes", "scale", "words"),
    [
        ("l.weight._data", "l.weight._scale", "l.weight: it is quantized as quanto"),
        ("l._weight_qdata", "l._weight_scale", "l.weight: it is quantized as torchao"),
        ("l.up_proj", "l.up_proj_weight_scale", "l.up_proj: its quant_method, 'other'"),
    ],
)
def test_codes_of_other_libraries_are_refused(cli, codes, scale, words):
    write_config("q", {"quant_method": "other"})
    saved(FILE, {codes: np.ones((4, 4), "u1"), scale: np.ones((4, 1), "f4")})
    assert words in cli.fails("copy", "q", "o.safetensors", "--dtype", "bf16")


def test_a_list_of_scales_is_not_taken_for_blocks(cli):
    saved("m.safetensors", {"qkv.weight": np.ones((48, 8), E4M3), "qkv.weight_scale": np.ones(3, "f4")})
    assert "do not fit" in cli.fails("reduce", "m.safetensors:qkv.weight")
    assert re.search(r"parts +qkv.weight, qkv.weight_scale", cli("inspect", "m.safetensors:qkv.weight").out)


def test_the_older_places_of_the_configuration(cli):
    write_model("q", (weight := sample("awq"))._replace(config=None))
    Path("q/quant_config.json").write_text(json.dumps({"w_bit": 4, "q_group_size": 16, "version": "GEMM"}))
    assert_same(tensorcli.load("q:fc.weight"), weight.values)
    write_model("g", (weight := sample("gptq"))._replace(config=None))
    Path("g/quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 16}))
    assert_same(tensorcli.load("g:fc.weight"), weight.values)
    write_config("g", weight.config | {"bits": 8, "group_size": 32, "dynamic": {".*fc": {"bits": 4}}})
    assert_same(tensorcli.load("g:fc.weight"), weight.values)


def test_blocks_that_the_shapes_leave_open_need_the_configuration(cli):
    codes, scales = np.ones((192, 256), E4M3), np.float32([[1, 1], [2, 2]])
    write_config("q", None)
    saved(FILE, {"l.weight": codes, "l.weight_scale_inv": scales})
    assert "128,128 or of 96,128" in cli.fails("reduce", "q:l.weight")
    write_config("q", {"quant_method": "fp8", "weight_block_size": [128, 128]})
    assert tensorcli.load("q:l.weight[127:129, 0]").tolist() == [1, 2]


def test_plain_narrow_tensors_stay_as_they_are(cli):
    tensors = {"a.weight": np.ones(2, E4M3), "b.weight": np.ones(2, "i1"), "b.weight_scale": np.ones(2)}
    saved("m.safetensors", tensors | {"ids": np.ones(2, "i4"), "n_blocks": np.ones(2, "u1")})
    assert listed(cli, "m.safetensors") == listed(cli, "m.safetensors", "--stored")


def test_the_scale_options_override_a_scheme(cli):
    exponents = np.uint8([[117, 117], [117, 255]])
    saved("mx.safetensors", {"l.weight": np.full((2, 64), 64, E4M3), "l.weight_scale": exponents})
    for options in ([], ["--scale", "{name}_scale", "--scale-block", "32"]):
        shown = cli.json("print", "mx.safetensors:l.weight[:, ::32]", *options)["values"]
        assert np.array_equal(np.float64(shown), [[0.0625, 0.0625], [0.0625, np.nan]], equal_nan=True)
    assert cli.json("print", "mx.safetensors:l.weight[0, 0]", "--scale", "0.5")["values"] == 32
    assert cli.json("print", "mx.safetensors:l.weight[0, 0]", "--view", "uint8")["values"] == 0x68


@pytest.mark.parametrize(
    ("scale_name", "template", "rules"),
    [
        ("l.weight_scale", "{name}_scale", []),
        ("l.s", "{name}_scale", ["--rename", "s/\\.s$/.weight_scale/"]),
        ("l.s", "s.npz:{name}", ["--exclude", "l.s"]),
    ],
)
def test_a_companion_is_looked_for_after_renaming_too(cli, scale_name, template, rules):
    np.savez("q.npz", **{"l.q": np.int8([3]), scale_name: 0.5})
    np.savez("s.npz", **{"l.weight": 0.5})
    cli("copy", "q.npz", "o.npz", "--scale", template, "--rename", "s/\\.q$/.weight/", *rules)
    assert_holds("o.npz", {"l.weight": np.array([1.5])})


def test_parameters_that_are_named_like_scales_of_activations_are_kept(cli):
    own = {"attn.q_scale": np.ones(8, "f4"), "head.output_scale": np.float32(3)}
    others = {"attn.k_scale": np.float32(2), "fc.input_global_scale": np.ones(1, "f4")}
    write_model("q", weight := sample("fp8 tensor"), others=own | others)
    cli("copy", "q", "o.safetensors", "--decode")
    assert_holds("o.safetensors", own | {"fc.weight": weight.values, "fc.bias": np.arange(3, dtype="f4")})


def test_scales_of_activations_count_between_quantized_models(cli):
    for folder, scale in (("a", 1), ("b", 2)):
        write_model(folder, sample("fp8 tensor"), others={"fc.input_scale": np.float32(scale)})
    write_model("c", sample("fp8 tensor"))
    for other in "bc":
        assert "fc.input_scale" in cli("diff", "a", other, code=1).out


@pytest.mark.parametrize("scheme", ["fp8 block", "mxfp4 experts", "gptq", "awq", "compressed", "nf4 nested"])
def test_a_slice_reads_what_it_needs_and_a_pass_each_byte_once(cli, web, scheme):
    write_model("site/q", weight := sample(scheme, (512, 1024)))
    size, name = os.path.getsize("site/q/model.safetensors"), f"fc.{weight.name}"
    with counting_reads() as batches:
        corner = tensorcli.load(f"site/q:{name}[..., 40:48, 64:72]")
    assert_same(corner, weight.values[..., 40:48, 64:72])
    assert sum(batches) < size / 10
    source = open_container("site/q").find(name).open()
    sparse = tuple(range(0, length, 15) for length in source.shape)
    assert peak_memory(lambda: source.load(sparse)) < weight.values.nbytes / 2
    found = listed(cli, f"{web.url}/q/model.safetensors", "--stats")
    assert found[name]["stats"]["max"] == pytest.approx(weight.values.max())
    assert web.bytes_sent < 1.05 * size


@pytest.mark.parametrize("engine", ["dask", "gpu"])
def test_every_scheme_reads_on_the_engine(request, engine):
    rig = request.getfixturevalue("cluster" if engine == "dask" else "device")
    options = ["--scheduler", rig.address] if engine == "dask" else ["--engine", "gpu"]
    work_done = rig.tasks_run if engine == "dask" else rig.launches.total
    for scheme in ("mxfp8", "mxfp4 experts", "nvfp4 over", "gptq shuffled", "awq", "nf4 nested"):
        shutil.rmtree("q", ignore_errors=True)
        write_model("q", weight := sample(scheme), shards=2)
        before, address = work_done(), f"q:fc.{weight.name}"
        Cli(*options, "--memory", "128K")("transform", address, "--expr", "x * 2.0", "-o", "o.npy", "--force")
        assert work_done() > before
        np.testing.assert_array_equal(np.load("o.npy"), weight.values * 2.0)


def test_int8_codes_are_not_copied_away_from_their_configuration(cli):
    write_model("q", weight := sample("compressed int8"))
    assert "plain integers" in cli.fails("copy", "q", "o.safetensors")
    cli("copy", "q", "real.safetensors", "--decode")
    cli("copy", "q", "codes.safetensors", "--stored")
    assert stored("codes.safetensors") == stored(FILE)
    shutil.copy("q/config.json", ".")
    cli("copy", "q", "o.safetensors")
    for path in ("real.safetensors", "o.safetensors"):
        assert_same(tensorcli.load(f"{path}:fc.weight"), weight.values)
