"""Makes the files of remote.py that are named, in the current folder."""

import json
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

# A prime number of values, so that no two blocks of a file are alike.
NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def values(rows, number=0):
    return np.resize(np.roll(NOISE, number), (rows, 1024))


def tensors(name):
    """200 of them: 1 GiB in all if the file is a big one, and else 100 MiB."""
    return {f"t{number}": values(1311 if name.startswith("big") else 128, number) for number in range(200)}


def npy(name):
    np.save(name, values(1 << 18))


def npz(name):
    np.savez(name, **tensors(name))


def safetensors(name):
    from safetensors.numpy import save_file

    save_file(tensors(name), name)


def shards(name):
    from safetensors.numpy import save_file

    Path(name).mkdir()
    held = tensors(name)
    homes = {key: f"model-{at // 10 + 1:05}-of-00020.safetensors" for at, key in enumerate(held)}
    for shard in set(homes.values()):
        save_file({key: held[key] for key in held if homes[key] == shard}, Path(name, shard))
    Path(name, "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def pt(name):
    from tests.pytorch_files import save

    save(name, tensors(name))


def onnx(name):
    from onnx import helper, numpy_helper, save

    weights = [numpy_helper.from_array(array, key) for key, array in tensors(name).items()]
    save(helper.make_model(helper.make_graph([], "g", [], [], weights)), name)


def gguf(name):
    from gguf import GGUFWriter

    writer = GGUFWriter(name, "llama")
    for key, array in tensors(name).items():
        writer.add_tensor(key, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def h5(name):
    import h5py

    with h5py.File(name, "w") as file:
        if name.startswith("chunked"):
            file.create_dataset("t", data=values(8192), chunks=(256, 1024), compression=1)
        else:
            file.update(tensors(name))


def zarr(name):
    from zarr import create_array

    create_array(name, data=values(8192), chunks=(256, 1024))


MAKERS = {maker.__name__: maker for maker in (npy, npz, safetensors, shards, pt, onnx, gguf, h5, zarr)}

if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        if not Path(wanted).exists():
            MAKERS[wanted.rpartition(".")[2]](wanted)
