// Overview: how good the labels are, and the one next step.

import { ask, state } from "./api.js";
import { map, progress } from "./charts.js";
import { empty, h, number, percent, put, table } from "./dom.js";

const STEPS = {
  label: ["#label", "Label"], audit: ["#audit", "Answer the audit"], suspects: ["#suspects", "See the suspects"], stop: ["#export", "Export"],
};
const range = (share) => `${Math.round(100 * share.low)} to ${percent(share.high)}`;
const estimate = (share) => (share ? [percent(share.mean), " ", h("span", { class: "quiet" }, `(${range(share)})`)] : "–");
const tile = (name, value, note) => h("div", { class: "panel tile" }, h("dt", {}, name), h("dd", {}, h("strong", {}, value), h("span", { class: "quiet" }, note)));

function tiles({ accuracy, audit, accepted, calibrated, labelled, nodes, precision, sources }) {
  const [value, note] = !accuracy ? ["–", "Only the audit can tell."]
    : audit.gaps ? [range(accuracy), `Wider for ${number(audit.gaps)} unanswered in the audit`]
    : [percent(accuracy.mean), `95% interval: ${range(accuracy)}`];
  const share = calibrated && nodes > labelled ? percent(accepted / (nodes - labelled)) : "–";
  return h(
    "dl",
    { class: "tiles" },
    tile("Accuracy on the rest", value, note),
    tile(`Accepted at ${Number((100 * precision).toPrecision(6))}% precision`, share, calibrated ? `${number(accepted)} of ${number(nodes - labelled)} predictions` : "It takes more of the audit."),
    tile("Labels", number(labelled), Object.entries(sources).map(([source, count]) => `${number(count)} ${source}`).join(", ") || "None yet"),
  );
}

function classTable(summary) {
  const rows = summary.per_class.toSorted((a, b) => b.given + b.predicted - a.given - a.predicted).map((each) => [
    h("a", { href: `#browse?${new URLSearchParams({ label: each.label })}`, dir: "auto" }, each.label),
    number(each.given), number(each.predicted), each.refused ? "too many mistakes" : number(each.accepted),
    estimate(each.recall), estimate(each.precision), h("span", { class: "quiet" }, each.words.slice(0, 5).join(", ")),
  ]);
  return table(["Class", "Given#", "Predicted#", "Accepted#", "Recall#", "Precision#", "Typical words"], rows);
}

export async function overview(root, { onFitted }) {
  async function load() {
    const found = await ask("overview");
    const { summary } = found;
    if (!summary) {
      const isFitting = state.summarised !== state.changes;
      return put(root, isFitting ? h("p", { class: "quiet" }, "Fitting the model…") : empty("There is no model yet", "It takes two classes that have a name or a label.", "#classes", "Choose classes"));
    }
    const [href, action] = STEPS[summary.next_step];
    const legend = [["accuracy", "Accuracy on the rest"], ["accepted", "Accepted"], ["own", "Your own labels, held out"]];
    const part = found.anchors.length < summary.classes && ` It shows ${found.anchors.length} of the ${number(summary.classes)} classes.`;
    const hasCurve = found.history.some((round) => round.cross_validated);
    put(
      root,
      h("section", { class: "panel next" }, h("p", {}, h("strong", {}, "Next: "), found.next_step), h("a", { class: "button primary", href }, action)),
      tiles(summary),
      h("p", { class: "prose" }, found.sentences.join(" ")),
      found.warnings.map((warning) => h("p", { class: "prose warning" }, warning)),
      h(
        "div",
        { class: "pair" },
        h("section", { class: "panel" }, h("h2", {}, "Progress"), hasCurve
          ? [progress(found.history, summary.nodes), h("ul", { class: "legend" }, legend.map(([kind, name]) => h("li", { class: kind }, name)))]
          : h("p", { class: "quiet" }, "The curves begin at 30 labels.")),
        h("section", { class: "panel" }, h("h2", {}, "Map"), map(found), h("p", { class: "quiet" }, "Texts in doubt lie nearer the middle. Given labels have an outline.", part)),
      ),
      h("section", { class: "panel" }, h("h2", {}, "Classes"), classTable(summary), h("p", { class: "quiet" }, "Recall and precision come from the audit. A dash means too few answers to tell.")),
    );
  }
  onFitted(load);
  await load();
}
