"""A small graph with awkward ids and texts."""

NODES = 'id,text,label\n7,"Café, ""first""",ml\n07,Beta graphs,db\nNA,Naïve Bayes,ml\n1e3,Delta,\nlast,,db\n'
EDGES = "source,target\n7,07\n07,NA\nNA,1e3\n"
EXPECTED = (
    [
        ("7", 'Café, "first"', "ml"),
        ("07", "Beta graphs", "db"),
        ("NA", "Naïve Bayes", "ml"),
        ("1e3", "Delta", None),
        ("last", "", "db"),
    ],
    [[0, 1], [1, 2], [2, 3]],
)


def content(graph):
    labels = [graph.classes[code] if code >= 0 else None for code in graph.y]
    return list(zip(graph.ids, graph.texts, labels, strict=True)), graph.edges.T.tolist()
