"""What MATLAB, AnnData and external links mean beyond their numbers survives, or the command is refused."""

import os
import shutil

import h5py
import numpy as np
import pytest


def save_mat(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, (values, matlab_class) in variables.items():
            is_empty = not values.size
            file[name] = np.array(values.shape[::-1], "u8") if is_empty else values
            file[name].attrs["MATLAB_class"] = np.bytes_(matlab_class)
            if is_empty:
                file[name].attrs["MATLAB_empty"] = np.uint8(1)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def stored(path, name):
    with h5py.File(path) as file:
        return file[name][()], dict(file[name].attrs)


@pytest.fixture
def mat():
    save_mat(
        "a.mat",
        e=(np.zeros((3, 0)), "double"),
        x=(np.ones((3, 2)), "double"),
        s=(np.ones((2, 1), "u2"), "char"),
    )


def test_an_empty_matlab_array_is_not_its_shape(cli, mat):
    assert float(cli("reduce", "a.mat:e").out) == 0
    cli("copy", "a.mat:e", "e.npy")
    assert (np.load("e.npy").shape, np.load("e.npy").dtype) == ((0, 3), "f8")


@pytest.mark.parametrize("source", ["a.mat:e", "e.npy"])
@pytest.mark.parametrize(("options", "name"), [([], b"double"), (["--dtype", "f32"], b"single")])
def test_an_empty_array_is_written_as_matlab_does(cli, mat, source, options, name):
    np.save("e.npy", np.zeros((0, 3)))
    cli("copy", source, "a.mat:new", *options)
    values, attrs = stored("a.mat", "new")
    assert (values.tolist(), attrs) == ([0, 3], {"MATLAB_class": name, "MATLAB_empty": 1})


def test_a_converted_empty_array_in_a_plain_file(cli, mat):
    cli("copy", "a.mat:e", "b.h5", "--dtype", "i16", "--stored")
    values, attrs = stored("b.h5", "e")
    assert (values.shape, attrs) == ((3, 0), {"MATLAB_class": b"int16"})


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("copy a.mat:x a.mat:g/y --dtype f32", b"single"),
        ("copy a.mat:s a.mat:g/y --dtype i32 --stored", b"int32"),
        ("copy a.mat:s[:1] a.mat:g/y", b"char"),
        ("transform a.mat:x --expr x+1 -o a.mat:g/y", b"double"),
        ("transform a.mat:x --expr x>0 -o a.mat:g/y", b"logical"),
        ("copy a.mat:x a.mat:g/y --dtype complex64", b"single"),
        ("create a.mat:g/y --shape 2,2 --dtype uint8", b"uint8"),
    ],
)
def test_the_matlab_class_fits_the_type(cli, mat, command, name):
    assert not cli(*command.split()).err
    values, attrs = stored("a.mat", "g/y")
    assert attrs["MATLAB_class"] == name
    assert values.dtype.names == (("real", "imag") if "complex" in command else None)
    with h5py.File("a.mat") as file:
        assert file["g"].attrs["MATLAB_class"] == b"struct"


def test_a_type_that_matlab_lacks(cli, mat):
    assert "no class for float16" in cli("copy", "a.mat:x", "a.mat:y", "--dtype", "f16").err
    assert "MATLAB_class" not in stored("a.mat", "y")[1]


def test_version_7_3_reads_as_older_versions_do(cli):
    io = pytest.importorskip("scipy.io")
    cube, cells = np.arange(24.0).reshape(2, 3, 4), np.empty((1, 2), object)
    cells[0, :] = cube[0], cube[1]
    io.savemat("old.mat", {"x": cube, "ok": cube > 3, "s": np.array(["abc", "def"]), "c": cells})
    letters = np.array([list(b"abc"), list(b"def")], "u2")
    save_mat(
        "new.mat", x=(cube.T, "double"), ok=((cube > 3).T.astype("u1"), "logical"), s=(letters.T, "char")
    )
    with h5py.File("new.mat", "a") as file:
        parts = [file.create_dataset(f"#refs#/{at}", data=cube[at].T).ref for at in (0, 1)]
        file.create_dataset("c", data=[parts[:1], parts[1:]], dtype=h5py.ref_dtype)
        file["c"].attrs["MATLAB_class"] = np.bytes_("cell")
    assert "5 equal" in cli("diff", "new.mat", "old.mat").out
    assert cli.json("print", "new.mat:x", "--stored")["values"] == cube.T.tolist()
    assert "cell array" in cli.fails("copy", "old.mat:x", "new.mat:c/0", "--force")
    cli("remove", "new.mat:x")
    cli("diff", "new.mat", "old.mat", "--exclude", "x")


@pytest.mark.parametrize("values", [np.arange(60).reshape(3, 4, 5), np.eye(2, 3) > 0, np.array(["ab", "cd"])])
def test_what_is_written_into_a_matlab_file_reads_back(small_blocks, mat, values):
    np.save("v.npy", values)
    small_blocks("copy", "v.npy", "a.mat:v")
    small_blocks("copy", "v.npy[0]", "a.mat:v[1]")
    values = np.stack([values[0], values[0], *values[2:]])
    assert small_blocks.json("print", "a.mat:v")["values"] == values.tolist()
    as_matlab = values.view("u4").reshape(2, 2) if values.dtype.kind == "U" else values
    np.testing.assert_array_equal(stored("a.mat", "v")[0], as_matlab.T)


def save_cells(path, categories, codes=(0, 1), *, is_old=False):
    with h5py.File(path, "w") as file:
        if is_old:
            file["kind/codes"], file["kind/__categories/codes"] = np.array(codes, "i1"), categories
            file["kind/codes"].attrs["categories"] = file["kind/__categories/codes"].ref
        else:
            file["kind/codes"], file["kind/categories"] = np.array(codes, "i1"), categories
            file["kind"].attrs["encoding-type"] = "categorical"


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "concat a.h5ad b.h5ad -o all.h5",
        "concat a.h5ad b.h5ad -o all.h5 --dtype f32",
        "concat a.h5ad:kind/codes b.h5ad:kind/codes -o all.npy",
        "copy a.h5ad:kind/codes[:1] b.h5ad:kind/codes[:1]",
        "copy a.h5ad:kind/codes b.h5ad:kind/codes --force",
    ],
)
def test_codes_for_other_categories_are_not_mixed(cli, command, is_old):
    save_cells("a.h5ad", ["B", "T"], is_old=is_old)
    save_cells("b.h5ad", ["T", "B"], is_old=is_old)
    assert "different categories" in cli.fails(*command.split())


def test_equal_codes_for_other_categories_differ(cli):
    save_cells("a.h5ad", ["B", "T"])
    save_cells("b.h5ad", ["NK", "mono"])
    assert "different categories" in cli("diff", "a.h5ad:kind/codes", "b.h5ad:kind/codes", code=1).out
    cli("concat", "a.h5ad", "b.h5ad", "-o", "all.h5", "--drop-conflicts")
    cli("copy", "a.h5ad:kind", "b.h5ad:kind", "--force")
    cli("diff", "a.h5ad", "b.h5ad")


def test_categoricals_in_zarr_too(cli):
    pytest.importorskip("zarr")
    for name, categories in (("a", ["B", "T"]), ("b", ["T", "B"])):
        save_cells(f"{name}.h5ad", categories)
        cli("copy", f"{name}.h5ad", f"{name}.zarr")
    assert "different categories" in cli.fails("concat", "a.zarr", "b.zarr", "-o", "all.h5")
    cli("diff", "a.zarr", "a.h5ad")


def test_shared_categories_are_kept_once(cli):
    save_cells("a.h5ad", ["B", "T"])
    save_cells("b.h5ad", ["B", "T"], (1, 1, 0))
    cli("concat", "a.h5ad", "b.h5ad", "-o", "all.h5")
    assert stored("all.h5", "kind/codes")[0].tolist() == [0, 1, 1, 1, 0]
    assert stored("all.h5", "kind/categories")[0].tolist() == [b"B", b"T"]


def test_an_enum_does_not_go_into_another(cli):
    for name, members in (("a.h5", {"RED": 0, "GREEN": 1}), ("b.h5", {"GREEN": 0, "RED": 1})):
        with h5py.File(name, "w") as file:
            file["t"] = np.array([0, 1], h5py.enum_dtype(members, "i1"))
    assert "name their values differently" in cli.fails("copy", "a.h5:t[:1]", "b.h5:t[1:]")
    cli("copy", "a.h5:t[:1]", "b.h5:t[1:]", "--dtype", "int8")
    assert stored("b.h5", "t")[0].tolist() == [0, 0]


def save_sparse(path, attrs, names=("data", "indices", "indptr")):
    with h5py.File(path, "w") as file:
        file["dense"] = [1]
        file.create_group("X").attrs.update(attrs)
        for name, values in zip(names, ([5.0], [1], [0, 1, 1]), strict=True):
            file["X"][name] = values


@pytest.mark.parametrize(
    "form",
    [
        ({"encoding-type": "csr_matrix"},),
        ({"h5sparse_format": "csc"},),
        ({"MATLAB_sparse": 2}, ("data", "ir", "jc")),
    ],
)
def test_sparse_matrices_are_not_joined(cli, form):
    save_sparse("a.h5", *form)
    assert "sparse matrix" in cli.fails("concat", "a.h5", "a.h5", "-o", "all.h5")
    cli("concat", "a.h5", "a.h5", "-o", "dense.h5", "--exclude", "X/*")
    cli("concat", "a.h5:X/data", "a.h5:X/data", "-o", "values.npy")


def test_a_sparse_matrix_differs_from_its_transpose(cli):
    save_sparse("a.h5", {"encoding-type": "csr_matrix"})
    save_sparse("b.h5", {"encoding-type": "csc_matrix"})
    assert "laid out differently" in cli("diff", "a.h5", "b.h5", code=1).out


@pytest.fixture
def master():
    os.makedirs("run/frames")
    os.mkdir("elsewhere")
    with h5py.File("run/frames/0.h5", "w") as file:
        file["g/t"], file["g/soft"] = [1, 2], h5py.SoftLink("/g/t")
    with h5py.File("run/master.h5", "w") as file:
        file["frames"], file["distance"] = h5py.ExternalLink("frames/0.h5", "g"), 0.2
        file["lost"], file["loop"] = h5py.ExternalLink("lost.h5", "t"), h5py.SoftLink("loop")


@pytest.mark.parametrize("options", [[], ["--compression", "gzip"]])
def test_external_links_still_work_in_another_folder(cli, master, options):
    assert "still reach their files: frames" in cli("copy", "run/master.h5", "elsewhere/m.h5", *options).err
    assert stored("elsewhere/m.h5", "frames/t")[0].tolist() == [1, 2]
    cli("diff", "elsewhere/m.h5", "run/master.h5", "--exclude", "lost")


def test_external_links_that_need_no_change(cli, master):
    assert not cli("copy", "run/master.h5", "run/m.h5").err
    shutil.copytree("run/frames", "elsewhere/frames")
    assert "beside the copy: frames" in cli("copy", "run/master.h5", "elsewhere/m.h5").err
    with h5py.File("elsewhere/m.h5") as file:
        assert file.get("frames", getlink=True).filename == "frames/0.h5"


def test_links_are_followed_or_explained(cli, master):
    assert cli.json("print", "run/master.h5:frames/soft")["values"] == [1, 2]
    assert "the file lost.h5 is missing" in cli.fails("print", "run/master.h5:lost")
    assert "circle" in cli.fails("print", "run/master.h5:loop")
    os.truncate("run/frames/0.h5", 900)
    assert "run/frames/0.h5 is truncated" in cli.fails("print", "run/master.h5:frames/t")
