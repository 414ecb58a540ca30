"""Wiki-CS, the full Cora and GOOD's own files, on generated files in their layouts."""

import json
import shutil

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.datasets import CitationFull, WikiCS

import tagpipe
from tagpipe.data.datasets import download, good, wikics
from tagpipe.data.datasets.download import Remote
from tagpipe.runtime.arrays import dense
from tagpipe.runtime.errors import TagpipeError

WIKICS = {
    "features": [[0.5, -1], [1, 2], [3, 4], [5, 6]],
    "labels": [1, 0, 1, 2],
    "links": [[1, 0], [0, 2], [], []],
    "train_masks": [[True, False, False, False], [False, True, False, False]],
    "val_masks": [[False, True, False, False], [False, False, True, False]],
    "stopping_masks": [[False, False, True, False], [True, False, False, False]],
    "test_mask": [False, False, False, True],
}
METADATA = {
    "labels": {"0": "Databases", "1": "Compilers", "2": "Networks"},
    "nodes": [
        {"id": 90 + node, "title": f"Page_{node}", "label": label, "tokens": ["some", "words"]}
        for node, label in enumerate(["Compilers", "Databases", "Compilers", "Networks"])
    ],
}


def write_wikics(root, **changes):
    path = root / "wikics" / "raw" / "data.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({key: value for key, value in (WIKICS | changes).items() if value is not None}))
    return path


def write_cora(root, **changes):
    path = root / "citationfull" / "cora" / "raw" / "cora.npz"
    path.parent.mkdir(parents=True)
    matrices = {"adj": sp.csr_array(np.eye(4, k=-1)), "attr": sp.csr_array(np.eye(4, 30, 2) * 0.3)}
    arrays = {
        f"{name}_{part}": getattr(matrix, part)
        for name, matrix in matrices.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(path, **arrays | {"labels": [2, 0, 1, 0], "idx_to_node": {0: "pickled, and not needed"}} | changes)
    return path


WRITERS = {"wikics": write_wikics, "good-cora": write_cora}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TAGPIPE_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.mark.parametrize("name", WRITERS)
def test_the_graph_is_the_one_that_pyg_reads(root, tmp_path, name):
    path = WRITERS[name](root)
    graph = tagpipe.load(name)
    assert [file for file in root.rglob("*") if file.is_file()] == [path]

    copy = shutil.copytree(root, tmp_path / "copy")
    if name == "wikics":
        data = WikiCS(str(copy / "wikics"), is_undirected=True)[0]
        assert graph.columns == {"split": ["train", "val", "", "test"]}
    else:
        data = CitationFull(str(copy / "citationfull"), "Cora")[0]
        assert sp.issparse(graph.x) and not graph.columns
    expected = tagpipe.load(data)
    assert (graph.edges.tolist(), graph.y.tolist()) == (expected.edges.tolist(), expected.y.tolist())
    assert graph.x.dtype == np.float32 and np.array_equal(dense(graph.x), data.x)


def test_wikics_has_texts_and_class_names_where_its_metadata_is(root):
    metadata = write_wikics(root).with_name("metadata.json")
    assert "metadata.json" in tagpipe.load("wikics").warnings[0]
    metadata.write_text(json.dumps(METADATA))
    graph = tagpipe.load("wikics")
    assert (graph.classes, graph.y.tolist()) == (["Compilers", "Databases", "Networks"], [0, 1, 0, 2])
    assert (graph.texts[3], tagpipe.load(metadata.parent).fingerprint) == ("Page 3\nsome words", graph.fingerprint)
    metadata.write_text(json.dumps(METADATA | {"nodes": METADATA["nodes"][::-1]}))
    with pytest.raises(TagpipeError, match=r"metadata\.json is not the published file"):
        tagpipe.load("wikics")


def test_the_addresses_are_pygs():
    assert (wikics.FILE.url, good.CORA_FILE.url) == (f"{WikiCS.url}/data.json", CitationFull.url.format("cora"))


@pytest.mark.parametrize("name", WRITERS)
def test_an_absent_file_is_downloaded_into_the_cache(root, tmp_path, serve, closed_port, monkeypatch, name):
    path = WRITERS[name](tmp_path / "server")
    files = {path.name: path.read_bytes(), "metadata.json": json.dumps(METADATA).encode()}

    def point_at(address):
        monkeypatch.setattr(good, "CORA_FILE", Remote(f"{address}/cora.npz"))
        monkeypatch.setattr(wikics, "FILE", Remote(f"{address}/data.json"))
        monkeypatch.setattr(wikics, "METADATA", Remote(f"{address}/metadata.json"))

    monkeypatch.setattr(download, "RETRIES", 0)
    point_at(closed_port)
    with pytest.raises(TagpipeError, match=f"TAGPIPE_DATA/{path.parent.relative_to(tmp_path / 'server')}"):
        tagpipe.load(name)
    point_at(serve(lambda request, body: (200, files[request.path[1:]])))
    assert bool(tagpipe.load(name).texts) == (name == "wikics")
    assert len(tagpipe.load(name)) == 4 and not root.exists()


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("wikics", None, ""),
        ("wikics", {"links": None}, "missing: 'links'"),
        ("wikics", {"labels": [0]}, "4 entries"),
        ("wikics", {"links": [[4], [], [], []]}, "edges run from 0 to 4"),
        ("wikics", {"test_mask": [True] * 4}, "overlap"),
        ("good-cora", None, "not a zip file"),
        ("good-cora", {"labels": [0]}, "4 nodes"),
        ("good-cora", {"attr_indices": [0, 1, 2, 99]}, "indices"),
    ],
)
def test_a_damaged_file_is_named_with_its_address(root, name, changes, message):
    path = WRITERS[name](root, **changes or {})
    if changes is None:
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(TagpipeError, match=f"{path.name} is not the published file.*{message}.*https://"):
        tagpipe.load(name)


ROLES = ["train", "id_val", "id_test", "train", "val", "test"]
LANGUAGES = ["DE", "DE", "EN", "EN", "FR", "RU"]


def load_good(folder, **changes):
    fields = {
        "y": torch.tensor([[0.0], [1], [1], [1], [0], [1]]),
        "language": LANGUAGES,
        **{f"{role}_mask": torch.tensor([each == role for each in ROLES]) for role in ROLES},
        "env_id": torch.tensor([0, -1, -1, 1, -1, -1]),
        "domain": "language",
        "domain_id": torch.tensor([0, 0, 1, 1, 2, 3]),
    }
    path = folder / "GOODTwitch" / "language" / "processed" / "covariate.pt"
    path.parent.mkdir(parents=True)
    data = Data(x=torch.eye(6), edge_index=torch.tensor([[0, 1], [1, 0]]), **fields | changes)
    torch.save(InMemoryDataset.collate([data]), path)
    return tagpipe.load(path)


@pytest.mark.parametrize(
    ("changes", "domains"),
    [
        ({}, LANGUAGES),
        ({"domain": "word", "word": torch.tensor([7.0, 7, 9, 9, 20, 31])}, ["7", "7", "9", "9", "20", "31"]),
        ({"domain": None, "language": None, "y": torch.tensor([0, 1, 1, 1, 0, 1])}, list("001123")),
        ({"language": ["DE"] * 6}, list("001123")),
        ({"domain_id": torch.tensor([0, 0, 1, 1, 2, -1])}, [*LANGUAGES[:5], ""]),
    ],
    ids=["twitch", "cora", "cbas", "names that disagree", "a node without a domain"],
)
def test_goods_files_give_domains_and_five_roles(tmp_path, changes, domains):
    graph = load_good(tmp_path, **changes)
    assert (graph.columns["domain"], graph.columns["split"]) == (domains, ROLES)
    assert (graph.classes, graph.y.tolist()) == (["0", "1"], [0, 1, 1, 1, 0, 1])
    assert (graph.name, graph.warnings) == ("GOODTwitch-language-covariate", ())


def test_goods_file_without_a_shift_has_no_domains(tmp_path):
    graph = load_good(tmp_path, domain_id=None, id_val_mask=None, id_test_mask=None)
    assert "domain" not in graph.columns and set(graph.columns["split"]) == {"train", "val", "test", ""}


def test_domains_for_only_some_nodes_are_refused(tmp_path):
    with pytest.raises(TagpipeError, match="domain_id should have one entry a node"):
        load_good(tmp_path, domain_id=torch.tensor([0, 1]))
