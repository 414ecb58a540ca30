import pytest

from tagpipe.config.reading import Reading
from tagpipe.data.sources import load_graph
from tests.data.samples import EDGES, NODES


@pytest.fixture
def read(tmp_path):
    """Write nodes.* and edges.*, and read their folder."""

    def call(nodes=NODES, edges=EDGES, suffix="csv", **options):
        for name, data in (("nodes", nodes), ("edges", edges)):
            if data is not None:
                (tmp_path / f"{name}.{suffix}").write_bytes(data.encode() if isinstance(data, str) else data)
        return load_graph(tmp_path, Reading(**options))

    return call
