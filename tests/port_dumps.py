"""Dumps of two published language models, and of ports of them with the bugs that ports have."""

import re
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import torch
import transformers
from transformers.models.llama import modeling_llama

TEXT = "The ferry left at dawn, and by noon the fog had lifted from both banks of the river."
BLOCK = re.compile(r".*\.(embed_tokens|drop|(h|layers)\.\d+)|lm_head")


class Bug(NamedTuple):
    name: str
    # The module that has it, and what plants it there for a while.
    module: str
    plant: Callable
    # The first output that it changes, from that module.
    first_wrong: str = ""
    # The kind of hint that describes that output, if any does.
    hint: str | None = None


@contextmanager
def changed(parameter, change):
    right = parameter.data
    parameter.data = change(right).contiguous()
    yield
    parameter.data = right


def weight(change):
    return lambda module: changed(module.weight, change)


def no_bias(module):
    return changed(module.bias, torch.zeros_like)


def setting(name, value):
    return lambda module: mock.patch.object(module, name, value)


def swapped(first, second):
    @contextmanager
    def plant(module):
        one, other = getattr(module, first).weight, getattr(module, second).weight
        ones = one.data
        with changed(one, lambda _: other.data), changed(other, lambda _: ones):
            yield

    return plant


def keys_for_queries(values):
    query, key, value = values.chunk(3, -1)
    return torch.cat([key, query, value], -1)


@contextmanager
def fused_in_another_order(module):
    with changed(module.weight, keys_for_queries), changed(module.bias, keys_for_queries):
        yield


def relu(module):
    return mock.patch.object(module, "forward", torch.relu)


def interleaved_rotary(module):
    def rotate_pairs(x):
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)

    return mock.patch.object(modeling_llama, "rotate_half", rotate_pairs)


BUGS = {
    "distilbert/distilgpt2": [
        Bug("no bias in the MLP", "transformer.h.2.mlp.c_fc", no_bias, hint="biased"),
        Bug("no bias after attention", "transformer.h.3.attn.c_proj", no_bias, hint="biased"),
        Bug("no bias in a norm", "transformer.h.1.ln_2", no_bias, hint="biased"),
        Bug("no attention scale", "transformer.h.3.attn", setting("scaling", 1.0), ".c_proj"),
        Bug("keys for queries", "transformer.h.2.attn.c_attn", fused_in_another_order, hint="permuted"),
        Bug("a transposed weight", "transformer.h.4.attn.c_proj", weight(torch.t)),
        Bug("ReLU for GELU", "transformer.h.1.mlp.act", relu),
    ],
    "HuggingFaceTB/SmolLM2-135M-Instruct": [
        Bug(
            "keys for values",
            "model.layers.12.self_attn",
            swapped("k_proj", "v_proj"),
            ".k_proj",
            "swapped",
        ),
        Bug("gate for up", "model.layers.20.mlp", swapped("gate_proj", "up_proj"), ".gate_proj", "swapped"),
        Bug("no attention scale", "model.layers.12.self_attn", setting("scaling", 1.0), ".o_proj"),
        Bug("interleaved rotary", "model.layers.0.self_attn", interleaved_rotary, ".o_proj"),
        Bug(
            "no weight in a norm",
            "model.layers.7.input_layernorm",
            weight(torch.ones_like),
            "",
            "rescaled",
        ),
        Bug(
            "a large epsilon",
            "model.layers.0.input_layernorm",
            setting("variance_epsilon", 1e-2),
            hint="rescaled",
        ),
        Bug("a transposed weight", "model.layers.16.self_attn.o_proj", weight(torch.t)),
    ],
}


def dump(model, tokens):
    """The output of every block and every innermost module, in the order of computing."""
    outputs, hooks = {}, []
    for name, module in model.named_modules():
        is_innermost = not any(module.children()) and not name.endswith(("dropout", "rotary_emb"))
        if is_innermost or BLOCK.fullmatch(name):

            def keep(module, inputs, output, name=name):
                outputs[name] = (output[0] if isinstance(output, tuple) else output).clone()

            hooks.append(module.register_forward_hook(keep))
    with torch.no_grad():
        model(tokens, use_cache=False)
    for hook in hooks:
        hook.remove()
    return outputs


def dumps(name):
    """The reference; then for each type, the correct port and one for each bug, as (dtype, bug, outputs)."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="sdpa"
    )
    yield dump(model, tokens)
    # A port adds up in another order than its reference does.
    model.set_attn_implementation("eager")
    for dtype in (torch.float32, torch.bfloat16):
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        yield dtype, None, dump(model, tokens)
        for bug in BUGS[name]:
            with bug.plant(model.get_submodule(bug.module)):
                outputs = dump(model, tokens)
            yield dtype, bug, outputs
