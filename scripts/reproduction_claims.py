"""The papers' claims, each judged by a fixed rule on the stored results."""

import csv
from collections.abc import Iterator
from math import nan
from pathlib import Path
from statistics import fmean

import pandas as pd

import tagpipe

Results = dict[str, tagpipe.Result]
with (Path(__file__).parent / "experiments" / "published.csv").open(encoding="utf-8") as file:
    PUBLISHED = {(*row[:4],): float(row[4]) for row in list(csv.reader(file))[1:]}
NEVER = ("never ran", "")
NOT_SELF_SUPERVISED = ("gcn", "gat", "raw", "sgc", "ppr", "untrained")
UNTRAINED = ":epochs=0"  # after a method's name, it is that method's own control


def held(condition: bool) -> str:
    return "held" if condition else "**did not hold**"


def is_untrained(cell) -> bool:
    return cell.method.endswith(UNTRAINED)


def figure(results: Results, experiment: str, name: str) -> pd.DataFrame:
    found = next(each for each in results[experiment].diagnostics if each.name == name)
    return pd.DataFrame(found.rows, columns=found.columns)


def deltas(results: Results, correction: str, prefixes: tuple[str, ...], shifted: bool | None = None) -> list:
    found = [
        each
        for name, result in results.items()
        if name.startswith(prefixes) and not result.diagnostics
        if shifted in (None, result.cells[0].roles is not None)
        for each in result.differences
        if each.kind == "correction" and f"+{correction}" in each.first[1]
    ]
    if not found:
        raise KeyError(correction)
    return found


def published_gain(difference) -> float:
    paper = "NaP" if "+nap" in difference.first[1] else "IFL"
    first, second = (
        PUBLISHED.get((paper, difference.data, *side), nan) for side in (difference.first, difference.second)
    )
    return first - second


def helps(found: list) -> tuple[str, str]:
    """It holds if every gain is detectable, and fails if a loss is."""
    gains, verdicts = [100 * each.mean for each in found], [each.verdict for each in found]
    smaller = sum(each.high is not None and 100 * each.high < published_gain(each) for each in found)
    verdict = "**not at the published size**" if smaller else "not shown"
    if "worse" in verdicts or set(verdicts) == {"better"}:
        verdict = held("worse" not in verdicts)
    spread = f"runs from {min(gains):+z.1f} to {max(gains):+z.1f} points, with a mean of" if len(gains) > 1 else "is"
    return verdict, (
        f"Δ {spread} {fmean(gains):+z.1f}. Of {len(gains)}: detectably better {verdicts.count('better')}, "
        f"detectably worse {verdicts.count('worse')}, detectably below the published gain {smaller}."
    )


def most_under_shift(results: Results) -> tuple[str, str]:
    within, shifted = (deltas(results, "ifl", ("ifl",), each) for each in (False, True))
    low, high = (100 * fmean(each.mean for each in found) for found in (within, shifted))
    detectable = any(each.verdict == "better" for each in shifted)
    verdict = held(high > low) if detectable else "not shown"
    return verdict, f"The mean Δ is {low:+z.1f} in domain and {high:+z.1f} under shift."


def larger_models(results: Results) -> tuple[str, str]:
    scores = pd.Series({(c.model, c.data, c.method): c.summary().mean for c in results["ifl-language-models"].cells})
    means = scores[scores.index.get_level_values(2).str.endswith("ifl")].groupby(level=0, sort=False).mean()
    listed = ", ".join(f"{model} {mean:.1%}" for model, mean in means.items())
    return held(means.iloc[1] > means.iloc[0] and means.iloc[3] > means.iloc[2]), f"With IFL: {listed}."


def close_negatives(results: Results) -> tuple[str, str]:
    table = figure(results, "ifl-figures", "sampling-bias")
    one, twenty = ((table[column] >= table["twin"]).mean() for column in ("other_1", "other_20"))
    return held(
        one > 0.5
    ), f"On Cora, {one:.0%} of nodes have another as close as their positive, and {twenty:.0%} have 20."


def rise_and_fall(results: Results) -> tuple[str, str]:
    table = figure(results, "ifl-figures", "mined-pairs").groupby("mined_at").mean(numeric_only=True)
    peaks = [table[column].idxmax() for column in ("same_class_ratio", "supervised_similarity", "val_accuracy")]
    ratio = table["same_class_ratio"]
    return held(len(set(peaks)) == 1 and peaks[0] not in (table.index[0], table.index[-1])), (
        f"On Cora, over rounds at epochs {table.index[0]} to {table.index[-1]}, the ratio peaks at {peaks[0]}, the "
        f"similarity at {peaks[1]} and validation at {peaks[2]}. The ratio stays between {ratio.min():.0%} and "
        f"{ratio.max():.0%}; chance is {table['chance'].mean():.0%}."
    )


def best_threshold(results: Results, experiment: str, claimed: float) -> tuple[str, str]:
    """One seed cannot tell apart scores within a point of each other."""
    scores = 100 * figure(results, experiment, "threshold").groupby("ifl_threshold")["val_accuracy"].mean()
    verdict = "not shown" if scores.max() - scores.min() < 1 else held(abs(scores.idxmax() - claimed) < 0.06)
    return verdict, f"Validation accuracy by t: {', '.join(f'{t:g}: {score:.1f}' for t, score in scores.items())}."


def nap_is_best(results: Results) -> tuple[str, str]:
    cells = [cell for cell in results["nap-cbas"].cells if cell.method not in NOT_SELF_SUPERVISED]
    cells = [cell for cell in cells if not is_untrained(cell)]
    ranked = sorted(cells, key=lambda cell: -cell.summary().mean)
    place = [cell.method for cell in ranked].index("grace+nap") + 1
    return held(place == 1), f"On CBAS it is number {place} of {len(ranked)}; the first is `{ranked[0].method}`."


def pushes_apart(results: Results) -> tuple[str, str]:
    curve = (
        figure(results, "nap-figures", "discrepancy").query("method == 'grace'").groupby("epoch")["discrepancy"].mean()
    )
    first, last = curve.index[0], curve.index[-1]
    evidence = (
        f"On CBAS, GRACE's discrepancy goes from {curve[first]:.2f} at epoch {first} to {curve[last]:.2f} at {last}."
    )
    return held(curve[last] > curve[first]), evidence


def through_negatives(results: Results) -> tuple[str, str]:
    curve = figure(results, "nap-figures", "removal").groupby("removed_share")["discrepancy"].mean()
    listed = ", ".join(f"{share:.0%}: {value:.2f}" for share, value in curve.items())
    return held(curve[1] < curve[0]), f"On CBAS, the discrepancy by the share left out: {listed}."


def brings_closer(results: Results) -> tuple[str, str]:
    pairs = {}
    for name in [name for name in results if name.startswith("nap") and not results[name].diagnostics]:
        own = {cell.method: cell for cell in results[name].cells}
        earliest = [method for method in own if "+nap" in method][-1]  # the experiments list it last
        pairs[own["grace"].data] = [own[method].summary("discrepancy").mean for method in ("grace", earliest)]
    if not pairs:
        raise KeyError("nap")
    listed = "; ".join(f"{data} {plain:.3f} without, {nap:.3f} with" for data, (plain, nap) in pairs.items())
    return held(all(nap < plain for plain, nap in pairs.values())), f"At the kept checkpoint: {listed}."


def already_similar(results: Results) -> tuple[str, str]:
    means = figure(results, "nap-figures", "pair-table").groupby("kind")["input_cosine"].mean()
    evidence = f"On CBAS, their input cosine is {means['chosen']:.2f}, and {means['unchosen']:.2f} for the other pairs."
    return held(means["chosen"] > means["unchosen"]), evidence


CLAIMS = {
    "IFL always helps": lambda results: helps(deltas(results, "ifl", ("ifl",))),
    "IFL helps, with both sides tuned": lambda results: helps(deltas(results, "ifl", ("tuned",))),
    "IFL helps most under shift": most_under_shift,
    "IFL helps on Llama's and Qwen's features": lambda results: helps(deltas(results, "ifl", ("ifl-language",))),
    "A larger language model helps more": larger_models,
    "Many negatives are as close as the positive": close_negatives,
    "The mined pairs get better, then worse, and peak at the best checkpoint": rise_and_fall,
    "The best t is about 0.9 on Cora": lambda results: best_threshold(results, "ifl-figures", 0.9),
    "The best t is about 0.95 on Twitch": lambda results: best_threshold(results, "ifl-figures-twitch", 0.95),
    "NaP helps under shift": lambda results: helps(deltas(results, "nap", ("nap",))),
    "NaP helps, with both sides tuned": lambda results: helps(deltas(results, "nap", ("tuned",))),
    "NaP is the best self-supervised method, but on Twitch": nap_is_best,
    "Training pushes domains apart": pushes_apart,
    "It does so through the cross-domain negatives": through_negatives,
    "NaP brings domains closer": brings_closer,
    "NaP's pairs are already similar in the input": already_similar,
}


def claims(results: Results) -> Iterator[list[str]]:
    for claim, judge in CLAIMS.items():
        try:
            yield [claim, *judge(results)]
        except KeyError:  # its experiment is not stored
            yield [claim, *NEVER]
