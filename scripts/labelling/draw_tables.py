"""The page of the labelling measurements, from the rows that run.py leaves."""

import pandas as pd

GRAPHS = ("cora", "citeseer", "debian", "buildroot", "wikispeedia", "vispub")
BUDGETS = {"0": "none", "1": "1 a class", "5": "5 a class", "20": "20 a class", "10%": "10%"}
BUDGETS |= {"n=100": "100 at random", "n=200": "200 at random"}
INTRODUCTION = """# Measurements of labelling

The model is `minilm+tfidf`. Figures are percentages.
[The method](../labelling/trust.md#measured) says which nodes are scored."""


def markdown(header, rows, names=2):
    rule = ["---"] * names + ["---:"] * (len(header) - names)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def by_graph(rows, pairs, budgets=BUDGETS):
    """A row for each pair of a budget and a measure: its mean on each graph, and over the six."""
    means, lines = 100 * rows.groupby(["budget", "measure", "graph"]).value.mean(), []
    for budget, measure in pairs:
        values = means[budget, measure].reindex(GRAPHS)
        cells = ["" if pd.isna(value) else f"{value:.1f}" for value in [*values, values.mean(skipna=False)]]
        lines.append([budgets[budget], measure, *cells])
    columns = [column for column in zip(["labels", "", *GRAPHS, "mean"], *lines, strict=True) if any(column[1:])]
    header, *lines = zip(*columns, strict=True)
    return markdown(header, lines)


def pairs_of(rows, measures):
    present = set(zip(rows.budget, rows.measure, strict=True))
    return [(budget, measure) for budget in BUDGETS for measure in measures if (budget, measure) in present]


def beside(rows, others):
    """`rows`, and the rows of `others` on the same label sets."""
    keys = ["graph", "budget", "labels"]
    return pd.concat([others.merge(rows[keys].drop_duplicates()), rows])


def stress(rows):
    means, lines = 100 * rows.groupby(["graph", "budget", "measure"]).value.mean().unstack(), []
    for graph in rows.graph.unique():
        own = means.loc[graph].reindex(["1", "5", "20", "10%"])
        gaps = own.ensemble - own[["raw", "ppr"]].max(axis=1)
        lines.append([graph, *(f"{score:.1f} ({gap:+.1f})" for score, gap in zip(own.ensemble, gaps, strict=True))])
    return markdown(["graph", *(BUDGETS[budget] for budget in own.index)], lines, names=1).replace("(-", "(−")


def by_size(rows):
    """As `by_graph`, for labels that need not be random."""
    pairs = [(budget, measure) for budget in ("n=30", "n=100", "n=200") for measure in rows.measure.unique()]
    present = set(zip(rows.budget, rows.measure, strict=True))
    return by_graph(rows, [pair for pair in pairs if pair in present], {budget: budget[2:] for budget, _ in pairs})


def finders(rows):
    """A row for each size and finder. The values are shares of the labels, of which a tenth is wrong."""
    means, lines = rows.groupby(["budget", "measure"]).value.mean(), []
    for budget in rows.budget.unique():
        for finder in dict.fromkeys(measure.split(": ")[1] for measure in rows.measure):
            cells = []
            for errors in ("uniform", "similar"):
                top, listed, found = (means[budget, f"{errors}: {finder}: {x}"] for x in ("top", "listed", "found"))
                cells += ["" if finder == "likely" else f"{1000 * top:.0f}"]
                cells += [f"{100 * found / listed:.0f}, {1000 * found:.0f}"]
            lines.append([budget[2:], finder, *cells, f"{100 * means[budget, f'none: {finder}: listed']:.1f}"])
    header = [f"{errors}: {what}" for errors in ("uniform", "similar") for what in ("top", "precision, recall")]
    return markdown(["labels", "", *header, "no errors: listed"], lines)


def rounds(of):
    yield (
        "Suggested labels",
        "Accuracy with class names, where a given label counts as right. Four seeds, and one in rounds of 2. The "
        "rounds of 30 are cut short at 100 and at 200.",
        by_size(of["suggested"]),
    )
    yield (
        "Suggested labels, with several a node",
        "Micro-F1 in the same way, without class names; three seeds.",
        by_size(of["suggested_sets"]),
    )
    unseen = of["suspects"].graph.str.startswith("peps")
    yield (
        "Suspects",
        "A tenth of the labels is changed: to any other class (`uniform`), or to the class whose mean text is nearest "
        "(`similar`). `top` is the share of these among as many of the worst-ranked labels. Precision and recall are "
        "those of the list as it is cut, and `likely` is the top of our list that the next step counts. A label that "
        "was wrong in the source counts as right.\n\n"
        "cleanlab 2.9, which must be installed for its rows, runs with its defaults on the probabilities of logistic "
        "regression on the same features in five folds, or on the ensemble's held-out probabilities. Its `top` ranks "
        "all labels, and ours only those listed. These are means over the six graphs and cora's titles alone, with "
        "three label sets, and one at 1,000.",
        finders(of["suspects"][~unseen]),
    )
    yield (
        "Suspects on an unseen graph",
        "Means over peps and its titles alone, of five words on average, with nine label sets.",
        finders(of["suspects"][unseen]),
    )


def sections(stored):
    of = dict(list(stored.groupby("experiment")))
    main = of["accuracy"]
    scores = main[main.measure.isin(["raw", "ppr", "ensemble"])]
    ensemble = scores[scores.measure == "ensemble"]

    def table(rows):
        return by_graph(rows, pairs_of(rows, rows.measure.unique()))

    yield "Accuracy", "Ten label sets.", by_graph(scores, pairs_of(scores, ["raw", "ppr", "ensemble"]))
    yield from rounds(of)
    yield (
        "Several labels a node",
        "Micro-F1 over three label sets on debian's 30 commonest tags and wikispeedia's subjects. The reference is one "
        "logistic regression a label on `ppr`'s features, with C and the threshold chosen on as many labels again. The "
        "calibration error is that of the ensemble's confidence in a node's whole set.",
        table(of["multi_label"]),
    )
    yield (
        "Hard graphs",
        "The ensemble without class names, with its lead over the better of `raw` and `ppr`; three label sets. "
        "`rewired` edges are random. In `unequal`, class sizes run from up to 800 down to 16. `web` is the mean over "
        "three samples of 205 nodes, whose 300 generated links mostly join similar texts of different classes.",
        stress(of["stressed"]),
    )
    unnamed = of["ablation"].query("measure == 'no names'")
    yield (
        "Bad class names",
        "Three label sets.",
        table(beside(of["bad_names"], pd.concat([scores.query("measure != 'raw'"), unnamed]))),
    )
    yield (
        "What each part adds",
        "Three label sets, and one at 10%. Every row below `no names` is without names too. With no contrastive "
        "embedding, the leading components of `ppr` stand in for that of `gca+ifl`.",
        table(beside(of["ablation"], ensemble)),
    )
    yield (
        "Supervised references",
        "One label set. Both references are tuned on a further tenth of the labels, which the ensemble never sees: "
        "a two-layer GCN over four pairs of dropout and weight decay and up to 100 epochs, and PyG's Correct and "
        "Smooth over six pairs of its rates. A wider search may favour them.",
        table(beside(of["references"], pd.concat([ensemble, unnamed.assign(measure="ensemble, no names")]))),
    )


def page(folder):
    stored = pd.concat(pd.read_csv(path, dtype={"budget": str}) for path in sorted(folder.glob("*.csv")))
    parts = [part for title, note, table in sections(stored) for part in (f"## {title}", note, table) if part]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"
