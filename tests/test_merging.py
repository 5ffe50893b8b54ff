"""`transform --let` and `--only`: further inputs, found for each tensor of a model."""

import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.matrix import assert_close, assert_same_bits, result, seeded, values

LORA = (
    *("--let", "A=lora.safetensors:*{module}.lora_A.weight"),
    *("--let", "B=lora.safetensors:*{module}.lora_B.weight"),
)


@pytest.fixture
def base():
    shapes = {"1.weight": (6, 9), "11.weight": (6, 9), "11.bias": (6,), "head.weight": (4, 6)}
    tensors = {name: values(seeded(name), shape, "f2") for name, shape in shapes.items()}
    save_file(tensors := tensors | {"steps": np.array([7])}, "base.safetensors")
    return tensors


@pytest.fixture
def lora():
    shapes = {"11.lora_A": (2, 9), "11.lora_B": (6, 2), "head.lora_A": (3, 6), "head.lora_B": (4, 3)}
    tensors = {f"model.{name}.weight": values(seeded(name), shape, "f4") for name, shape in shapes.items()}
    save_file(tensors, "lora.safetensors")
    return {name: array.astype(float) for name, array in zip(shapes, tensors.values(), strict=True)}


def test_a_lora_is_merged_and_the_rest_copied(small_blocks, base, lora):
    words = "transform", "base.safetensors", *LORA, "-e", "x + 2 * B @ A", "--keep-dtypes"
    notes = small_blocks(*words, "--only", "*.weight", "-o", "merged.safetensors").err
    merged = load_file("merged.safetensors")
    for module in ("11", "head"):
        update = 2 * lora[f"{module}.lora_B"] @ lora[f"{module}.lora_A"]
        base[f"{module}.weight"] = np.float16(base[f"{module}.weight"] + update)
    assert merged.keys() == base.keys() and notes.endswith(": 1.weight\n")
    for name, array in base.items():
        assert_same_bits(merged[name], array)
    message = small_blocks.fails(*words, "-o", "all.safetensors")
    assert "11.bias" in message and "do not broadcast" in message and "--only" in message


def test_one_tensor_finds_its_own(cli, base, lora):
    actual = result(cli, "transform", "base.safetensors:head.weight", *LORA, "-e", "B @ A")
    assert_close(actual, lora["head.lora_B"] @ lora["head.lora_A"])


def test_a_template_may_name_a_neighbour_a_part_or_a_file(cli, base):
    np.save("11.weight.npy", gain := np.arange(9.0))
    lets = "--let", "b={module}.bias[:, None]", "--let", "g={name}.npy", "--let", "n=base.safetensors:steps"
    words = "transform", "base.safetensors", *lets, "-e", "(x + b) * g / n", "--exclude", "*.bias"
    [shown] = cli.json(*words)["tensors"]
    assert shown["name"] == "11.weight"
    assert_close(
        np.array(shown["values"]), (np.float32(base["11.weight"]) + base["11.bias"][:, None]) * gain / 7
    )


def test_a_fourth_file_pairs_by_name_and_has_a_number(cli, base):
    save_file({f"old.{name}": array for name, array in base.items()}, "old.safetensors")
    words = "transform", *["base.safetensors"] * 3, "--let", "w=old.safetensors", "--rename", "4=s/^old.//"
    cli(*words, "-e", "(x + y + z + w) / 2", "--keep-dtypes", "-o", "out.safetensors")
    assert_same_bits(load_file("out.safetensors")["head.weight"], 2 * base["head.weight"])


def test_only_the_chosen_names_must_pair(cli, base):
    save_file(
        {"11.bias": base["11.bias"], "head.weight": base["head.weight"], "other": np.ones(2)}, "y.safetensors"
    )
    words = "transform", "base.safetensors", "y.safetensors", "-e", "x - y", "--only", "*.bias"
    assert not cli(*words, "--only", "head.*", "-o", "out.safetensors").err
    out = load_file("out.safetensors")
    assert out.keys() == base.keys() and not out["11.bias"].any() and not out["head.weight"].any()
    assert_same_bits(out["1.weight"], base["1.weight"])
    assert "no tensor '1.weight'" in cli.fails(*words, "--only", "1.*")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--let", "A=lora.safetensors:*{module}.lora_?.weight"], "matches 2 tensors"),
        (["--let", "A=lora.safetensors:{module}.lora_A.weight"], "like 'model.11.lora_A.weight'"),
        (["--let", "A=absent.safetensors:{name}"], "absent.safetensors"),
        (["--let", "A=base.safetensors", "--only", "*.wieght"], "matches nothing"),
        (["--let", "lora.safetensors"], "needs a name"),
        (["--let", "x=lora.safetensors"], "two inputs are called x"),
    ],
)
def test_refusals(cli, base, lora, options, cause):
    message = cli.fails("transform", "base.safetensors", *options, "-e", "x + A", "-o", "out.safetensors")
    assert cause in " ".join(message.split())


def test_one_update_does_not_go_to_two_modules(cli, base, lora):
    save_file(dict.fromkeys(("head.weight", "model.head.weight"), base["head.weight"]), "two.safetensors")
    words = "transform", "two.safetensors", *LORA, "-e", "x + B @ A", "-o", "out.safetensors"
    assert "for both 'head' and 'model.head'" in " ".join(cli.fails(*words).split())


def test_an_update_that_goes_with_no_module_is_refused(cli, base, lora):
    words = *LORA, "--only", "*.weight", "-e", "x + B @ A"
    cli("transform", "base.safetensors", *words, "--exclude", "head.*")
    cli("transform", "base.safetensors:11.*", *words)
    cli("transform", "base.safetensors", *LORA, "--only", "11.weight", "-e", "x + B @ A")
    base["lm_head.weight"] = base.pop("head.weight")
    save_file(base, "other.safetensors")
    assert "'model.head.lora_A.weight'" in cli.fails("transform", "other.safetensors", *words)
    cli("transform", "other.safetensors", *words, "--rename", "1=s/lm_//")
    cli("transform", "other.safetensors", *words, "--exclude", "model.head.*")


def test_several_tensors_are_no_input_for_one(cli, base, lora):
    words = (
        "transform",
        "base.safetensors:11.bias",
        "--let",
        "A=lora.safetensors:*lora_A*",
        "-e",
        "x * sum(A)",
    )
    assert "holds 2 tensors" in cli.fails(*words)


@pytest.mark.skipif(
    os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="TENSORCLI_REFERENCE_MODELS is not 1"
)
def test_a_lora_of_peft_merges_as_in_peft(cli):
    peft, torch, transformers, hub = map(
        pytest.importorskip, ["peft", "torch", "transformers", "huggingface_hub"]
    )
    weights, config = (
        hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name)
        for name in ("model.safetensors", "config.json")
    )
    torch.manual_seed(0)
    # Without init_lora_weights=False, B would be zero.
    settings = peft.LoraConfig(
        r=8, lora_alpha=16, target_modules=["query", "value", "dense"], init_lora_weights=False
    )
    adapted = peft.get_peft_model(transformers.AutoModel.from_pretrained(os.path.dirname(weights)), settings)
    adapted.save_pretrained("adapter")
    os.rename("adapter/adapter_model.safetensors", "lora.safetensors")
    os.mkdir("merged")
    shutil.copy(config, "merged")
    words = "transform", weights, *LORA, "--only", "*.weight", "-e", "x + 2 * B @ A", "--keep-dtypes"
    cli(*words, "-o", "merged/model.safetensors")
    ours, theirs = transformers.AutoModel.from_pretrained("merged"), adapted.merge_and_unload().eval()
    # peft multiplies in float32.
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=2e-7, atol=1e-7)
    name = "encoder.layer.0.attention.self.query.weight"
    assert abs(ours.state_dict()[name].numpy() - load_file(weights)[name]).max() > 0.01
    tokens = torch.tensor([[101, 7592, 2088, 102]])
    torch.testing.assert_close(ours(tokens)[0], theirs(tokens)[0], rtol=1e-4, atol=1e-4)
