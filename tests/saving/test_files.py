"""Files that cannot be written, and files that must not be believed."""

import errno
import io
import json
import os
import pickle
import re
import zipfile

import numpy as np
import pytest

import zfree_fast as zf
from zfree_fast.saving import archive

from ..saved import FOLDER, plain
from ..saved.models import MODELS

KEPT = FOLDER / f"v{archive.VERSION}"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my model.npz"


@pytest.fixture
def model():
    return zf.load(KEPT / "IsingLasso.npz")


def refused(path, words=""):
    with pytest.raises(ValueError, match=f"(?s)Cannot load {re.escape(str(path))}.*{words}"):
        zf.load(path)


def opened(name):
    with np.load(KEPT / f"{name}.npz") as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").item()), arrays


def rewrite(path, header, arrays):
    np.savez(path, header=np.bytes_(json.dumps(header)), **arrays)


def test_the_name_is_kept_and_numpy_reads_the_file(tmp_path, model):
    model.save(str(tmp_path / "network"))
    assert os.listdir(tmp_path) == ["network"]
    with np.load(tmp_path / "network", allow_pickle=False) as file:
        np.testing.assert_array_equal(dict(file)["couplings_"], model.couplings_)
        assert json.loads(file["header"].item())["version"] == archive.VERSION


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, model, monkeypatch, fault):
    def falter(file, **_):
        file.write(b"PK")
        assert path.read_bytes() == b"old"
        raise fault

    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", falter)
    with pytest.raises(type(fault)):
        model.save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_saving_over_a_file_keeps_its_links_and_its_mode(path, model):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path.name)
    model.save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert plain(zf.load(path)) == plain(model)


def test_bad_paths_are_named(path, model):
    for call in model.save, zf.load:
        with pytest.raises(FileNotFoundError, match=r"absent.model\.npz"):
            call(path.parent / "absent" / "model.npz")
        with pytest.raises(TypeError, match="PathLike"):
            call(io.BytesIO())
    with pytest.raises(ValueError, match="not a regular file"):
        model.save(path.parent)


def test_a_cut_off_file(path):
    whole = (KEPT / "IsingLasso.npz").read_bytes()
    for size in *range(0, len(whole), 97), len(whole) - 1:
        path.write_bytes(whole[:size])
        refused(path, "cut off")


def test_a_changed_byte_is_refused_or_harmless(path, rng):
    model = zf.BernoulliRBM.from_parameters(rng.random((30, 30)), np.ones(30), np.ones(30))
    model.save(path)  # its weights are longer than zipfile's first read
    whole, messages = path.read_bytes(), []
    weights = whole.index(model.components_.tobytes("F"))
    for place in *range(0, weights + 8, 3), *range(weights + 7190, len(whole), 2):
        changed = bytearray(whole)
        changed[place] ^= 1 << place % 7
        path.write_bytes(changed)
        try:
            assert plain(zf.load(path)) == plain(model)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 500
    assert all(str(path) in message for message in messages)


def test_foreign_files(path):
    for content in b"a,b\n0,1\n", pickle.dumps(zf.Ising()):
        path.write_bytes(content)
        refused(path, "not an .npz file")
    for header in {}, {"header": np.ones(3)}, {"header": b"[]"}, {"header": b'{"format": "x"}'}:
        np.savez(path, weights=np.ones(3), **header)
        refused(path, "not a model that zfree_fast saved")


def test_a_newer_file_is_refused_before_anything_else(path):
    rewrite(path, {"format": "zfree_fast", "version": archive.VERSION + 1}, {})
    refused(path, f"version is {archive.VERSION + 1}.*Upgrade")


def test_no_pickle_is_read_and_no_false_size_is_allocated(path):
    header, arrays = opened("IsingLasso")
    rewrite(path, header, arrays | {"fields_": arrays.pop("fields_").astype(object)})
    refused(path, "fields_ is damaged, or is not a plain array")
    rewrite(path, header, {name: each for name, each in arrays.items() if name != "fields_"})
    refused(path, "fields_")
    with zipfile.ZipFile(path, "a") as file, file.open("fields_.npy", "w") as entry:
        huge = {"descr": "<f8", "fortran_order": False, "shape": (1 << 45,)}
        np.lib.format.write_array_header_1_0(entry, huge)
    refused(path, "fields_ is damaged")


def test_a_compressed_or_big_endian_copy_opens(path):
    header, arrays = opened("Ising")
    swapped = {name: each.astype(each.dtype.newbyteorder(">")) for name, each in arrays.items()}
    np.savez_compressed(path, header=np.bytes_(json.dumps(header)), **swapped)
    assert plain(zf.load(path)) == plain(zf.load(KEPT / "Ising.npz"))


@pytest.mark.parametrize("name", MODELS)
def test_no_array_of_a_wrong_shape_or_value_gets_through(path, name):
    header, arrays = opened(name)
    # Arguments are checked by the calls that read them, and these have lengths of their own.
    fitted = [key for key in arrays if not key.startswith(("graph.", "noise_std."))]
    fitted = [key for key in fitted if arrays[key].size]
    free = {("sequence_weights_", 0), ("h_samples_", 0), ("seen.chains", 0), ("coef_", 0)}
    free |= {("training_clusters", 0), ("noise.training_clusters", 0), ("given_clusters", 0)}
    free |= {("progress.hidden", 0), ("progress.hidden", 1)}
    for key in fitted:
        array = arrays[key]
        wrong = [array[..., None], np.strings.add(array.astype(str), "0")]
        wrong += [np.delete(array, -1, k) for k in range(array.ndim) if (key, k) not in free]
        if array.dtype.kind == "f":
            wrong += [np.full_like(array, np.nan), np.full_like(array, np.inf)]
        for each in wrong:
            rewrite(path, header, arrays | {key: each})
            refused(path)


@pytest.mark.parametrize(
    ("name", "entry", "value"),
    [
        ("Ising", "couplings_.indices", [1, 0, 3, 1]),
        ("Ising", "graph.indices", [-1, 2]),
        ("Ising", "graph.indptr", [0, 99, 0, 0]),
        ("Ising", "training_rates", [0.5, 0.5, 2]),
        ("IsingLasso", "couplings_", np.tri(3, k=-1)),
        ("GaussianRBM", "scale_", [1.0, 0.0, 1.0]),
        ("LogBilinear", "noise.masses", [1, 2, 4]),
        ("LogBilinear", "noise.masses", [1 << 62] * 5),
    ],
)
def test_impossible_arrays(path, name, entry, value):
    header, arrays = opened(name)
    rewrite(path, header, arrays | {entry: value})
    refused(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f'"version": {archive.VERSION}', '"version": "1"'),
        ('"IsingLasso"', '"os.system"'),
        ('"gamma": 0.25', '"gamma": -1'),
        ('"gamma"', '"delta"'),
        ('"n_iter_"', '"fit"'),
        ('"coding_": "spin", ', ""),
        ('"n_features_in_": 3', '"n_features_in_": 4'),
        ("[10, 20, 30]", "[10, 20]"),
        ("[-1, 1]", "[1, 1]"),
        ('"type": "tuple"', '"type": "pickle"'),
    ],
)
def test_impossible_headers(path, old, new):
    header, arrays = opened("IsingLasso")
    rewrite(path, json.loads(json.dumps(header).replace(old, new)), arrays)
    refused(path)


@pytest.mark.parametrize("place", [-1, 625])
def test_a_stream_cannot_point_outside_its_state(path, place):
    header, arrays = opened("BernoulliRBM")
    header["streams"][0]["state"]["pos"] = place
    rewrite(path, header, arrays)
    refused(path, "position is out of range")


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (300, 500)])
@pytest.mark.parametrize("dtype", ["?", ">f8", "U3", "M8[s]"])
@pytest.mark.parametrize("order", "CF")
def test_an_entry_is_read_as_it_was_written(path, shape, dtype, order):
    values = np.array(np.random.default_rng(0).integers(0, 99, shape).astype(dtype), order=order)
    archive.write(path, {}, {"values": values})
    with path.open("rb") as file:
        found = archive.Archive(file).array("values")
    assert found.dtype.isnative
    assert found.flags.writeable
    np.testing.assert_array_equal(found, values.astype(found.dtype), strict=True)
