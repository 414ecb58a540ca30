from tagpipe.data.sources import load_graph

GEXF_1_3 = """<?xml version="1.0" encoding="UTF-8"?>
<gexf xmlns="http://gexf.net/1.3" version="1.3">
  <graph defaultedgetype="undirected">
    <attributes class="node"><attribute id="0" title="text" type="string"/></attributes>
    <nodes>
      <node id="a"><attvalues><attvalue for="0" value="wing nest"/></attvalues></node>
      <node id="b"><attvalues><attvalue for="0" value="fin gill"/></attvalues></node>
    </nodes>
    <edges><edge id="0" source="a" target="b"/></edges>
  </graph>
</gexf>
"""


def test_gexf_1_3_is_read(tmp_path):
    """networkx reads this version from 3.6 on, so `scripts/test-lowest` holds the lower bound to it."""
    (tmp_path / "g.gexf").write_text(GEXF_1_3)
    graph = load_graph(tmp_path / "g.gexf")
    assert (list(graph.ids), list(graph.texts)) == (["a", "b"], ["wing nest", "fin gill"])
    assert graph.edges.tolist() == [[0], [1]]
