"""`diff` on published models: dumps with planted bugs, and the same weights under other names."""

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.environ.get("TENSORCLI_REFERENCE_MODELS") != "1", reason="TENSORCLI_REFERENCE_MODELS is not 1"
    ),
]


def downloaded(repository, name="model.safetensors"):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, name)


def predicted(hint, actual, expected, reference):
    """What ACTUAL is if the hint is true, fitted here without its help."""
    a, e = (side.double().numpy().reshape(-1, side.shape[-1]) for side in (actual, expected))
    if hint["kind"] == "swapped":
        return a, reference[hint["name"]].numpy().reshape(a.shape)
    if hint["kind"] == "permuted":
        return a, e[:, hint["order"]]
    if hint["kind"] == "biased":
        return a, e + np.median(a - e, axis=0)
    assert hint["kind"] == "rescaled", hint
    return a, e * np.nanmedian(a / np.where(e, e, np.nan), axis=int(hint["per"] == "row"), keepdims=True)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_verdict_names_the_first_wrong_tensor_of_a_port(cli, name, record_property):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from tests.port_dumps import BLOCK, dumps

    def save(stem, outputs):
        torch.save(outputs, f"{stem}.all.pt")
        torch.save({key: x for key, x in outputs.items() if BLOCK.fullmatch(key)}, f"{stem}.blocks.pt")

    ports, counts = dumps(name), Counter()
    save("right", reference := next(ports))
    for dtype, bug, outputs in ports:
        save("port", outputs)
        limit = 1e-4 if dtype == torch.float32 else 0.08
        for part in ("all", "blocks"):
            words = ("diff", f"port.{part}.pt", f"right.{part}.pt", "--any-dtype")
            found = cli.json(*words, "--max-rel-l2", limit, code=int(bug is not None))
            if bug is None:
                assert found["leap"] is cli.json(*words, "--no-hints", code=1)["leap"] is None
                continue
            first = bug.module + bug.first_wrong if part == "all" else re.match(r".*?\.\d+", bug.module)[0]
            assert found["leap"] == first, (dtype, bug.name)
            hints = {each["name"]: each["hints"] or [] for each in found["tensors"]}
            kinds = [hint["kind"] for hint in hints[first]]
            assert kinds == ([bug.hint] if bug.hint and part == "all" else []), (dtype, bug.name)
            counts[f"{part}: {'right' if kinds else 'absent'} at the leap"] += 1
            for key, hint in ((key, hint) for key, some in hints.items() for hint in some):
                actual, prediction = predicted(hint, outputs[key], reference[key], reference)
                assert np.linalg.norm(actual - prediction) < limit * np.linalg.norm(actual), (bug.name, key)
                counts[f"{part}: true in all"] += 1
    record_property("hints", dict(counts))


def test_two_namings_of_resnet(cli):
    sides = ("diff", downloaded("timm/resnet50.a1_in1k"), downloaded("microsoft/resnet-50"))
    assert "320 equal" in cli(*sides, "--match", "values", "--save-rules", "rules").out
    assert len(re.findall("(?m)^s", Path("rules").read_text())) <= 15
    cli(*sides, "--rename", "1=@rules")
    weights = load_file(sides[1])
    weights["layer3.2.conv2.weight"][100, 7, 1, 1] *= 1.001
    save_file(weights, "changed.safetensors")
    assert "1 different" in cli("diff", "changed.safetensors", sides[2], "--match", "values", code=1).out


def test_an_onnx_export_of_minilm(cli):
    export = downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    original = downloaded("sentence-transformers/all-MiniLM-L6-v2")
    # The export has no pooler.
    found = cli.json("diff", export, original, "--match", "values", "--exclude", "pooler.*")["tensors"]
    turned = {
        each["name"]: each["matched"]["expected_name"]
        for each in found
        if each["matched"]["how"] == "transposed"
    }
    users = {each["name"]: each["used_by"] for each in cli.json("inspect", export)["tensors"]}
    listing = cli("inspect", export).out
    assert len(turned) == 36 and all(f"used by {users[name][0]}" in listing for name in turned)
    for name, partner in turned.items():
        assert [user.strip("/").replace("/", ".") for user in users[name]] == [
            partner.replace("weight", "MatMul")
        ]


def test_the_fused_attention_of_distilgpt2(cli):
    path, parts = downloaded("distilbert/distilgpt2"), {}
    for name, fused in load_file(path).items():
        if "c_attn" in name:
            for part, values in zip("qkv", np.split(fused, 3, -1), strict=True):
                parts[name.replace("c_attn", part)] = values.T.copy()
    words = ("diff", "parts.safetensors", f"{path}:*c_attn*", "--match", "values")
    save_file(parts, "parts.safetensors")
    assert Counter(each["matched"]["how"] for each in cli.json(*words)["tensors"]) == {"slice": 36}
    del parts["transformer.h.3.attn.k.weight"]
    save_file(parts, "parts.safetensors")
    assert "c_attn.weight[:, 768:1536]: missing" in cli(*words, code=1).out
