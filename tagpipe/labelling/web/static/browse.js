// Browse: search and filter all nodes, correct one, and see why it got its answer.

import { actionsFor } from "./answering.js";
import { ask, state } from "./api.js";
import { chip, lines, neighboursOf, opening, textOf } from "./card.js";
import { counted, field, h, number, once, put, select } from "./dom.js";
import { picker } from "./picker.js";

const SOURCES = [
  ["", "Any"], ["predicted", "Predicted"], ["accepted", "Predicted, accepted"], ["unaccepted", "Predicted, not accepted"],
  ["given", "Given"], ["suggestion", "Given: suggestion"], ["audit", "Given: audit"], ["review", "Given: review"],
  ["table", "Given: table"], ["data", "Given: data"], ["skipped", "Skipped"],
];
const CONFIDENCES = [["0 1", "Any"], ["0 0.5", "Up to 0.5"], ["0.5 0.8", "0.5 to 0.8"], ["0.8 0.95", "0.8 to 0.95"], ["0.95 1", "From 0.95"]];
const ORDERS = [["data", "As in the data"], ["unsure", "Least sure first"], ["sure", "Surest first"]];

function reasons(why) {
  if (!why) return null;
  const facts = [
    why.words?.length > 0 && `Its words that are typical of that class: ${why.words.join(", ")}.`,
    why.nearest_name && `The class names alone point to ${why.nearest_name}.`,
    why.degree > 0 && `Linked texts of that class: ${number(why.agreeing)} of ${number(why.degree)}.`,
  ];
  return [
    h("h3", {}, "Why the model says ", h("bdi", {}, why.label), why.given && ", judging by the other labels"),
    h("p", {}, facts.filter(Boolean).join(" ")),
    why.labelled_nodes.length > 0 && [
      h("h3", {}, "The labels that weigh most"),
      lines(why.labelled_nodes, (row) => h("bdi", { class: "chip given" }, row.given)),
    ],
  ];
}

export async function browse(root, { signal, onFitted, query }) {
  const restart = () => load(0);
  const labels = [...new Set([...state.classes, "none"])];
  const words = h("input", { type: "search", placeholder: "Words of a text or an id", oninput: restart });
  const label = select([["", "Any"], ...labels.map((each) => [each, each])], { onchange: restart });
  const [source, confidence, order] = [SOURCES, CONFIDENCES, ORDERS].map((options) => select(options, { onchange: restart }));
  const group = select([["", "Any"], ...state.groups.map((each) => [each, each])], { onchange: restart });
  const filters = Object.entries({ words, label, group, confidence, source, order });
  const total = h("p", { class: "quiet", role: "status" });
  const results = h("ul", { class: "results panel" });
  const [previous, next] = [-1, 1].map((step) => h("button", { onclick: () => load(start + step * pageSize) }, step < 0 ? "Previous" : "Next"));
  const dialog = h("dialog", { "aria-label": "A text and its answer", onclose: () => focusOn(opened) });
  const focusOn = (node) => results.querySelector(`[data-node="${node}"]`)?.focus({ preventScroll: true });
  let [start, pageSize, latest, opened] = [0, 0, 0, null];
  let wanted = 0; // `start`, once the search that is under way has ended
  let press = () => false;

  /** The filters are kept in the address, so that they outlast a reload. */
  async function load(from) {
    const [min_confidence, max_confidence] = confidence.value.split(" ").map(Number);
    const turn = ++latest;
    wanted = from;
    const found = await ask("search", {
      words: words.value, label: label.value, group: group.value, source: source.value, order: order.value, start: from, min_confidence, max_confidence,
    });
    if (turn !== latest || signal.aborted) return; // a later search has overtaken this one
    if (from > 0 && !found.rows.length) return load(Math.max(0, Math.ceil(found.total / found.page_size) - 1) * found.page_size);
    const chosen = filters.filter(([, control]) => control.value && control.selectedIndex !== 0).map(([name, control]) => [name, control.value]);
    const kept = String(new URLSearchParams(from ? [...chosen, ["start", from]] : chosen));
    history.replaceState(null, "", `#browse${kept && "?"}${kept}`);
    const focused = document.activeElement.dataset.node;
    if (from !== start) scrollTo(0, 0);
    [start, pageSize] = [from, found.page_size];
    const part = found.total > found.rows.length ? `${number(start + 1)} to ${number(start + found.rows.length)} of ` : "";
    total.textContent = found.total ? part + counted(found.total, "text") : "No text matches.";
    put(results, found.rows.map((row) => h("li", {}, h(
      "button",
      { "data-node": row.node, onclick: () => open(row.node) },
      opening(row),
      chip(row),
    ))));
    focusOn(focused);
    previous.disabled = start === 0;
    next.disabled = start + pageSize >= found.total;
  }

  async function changed(card, wasRefused) {
    await load(start);
    if (wasRefused) await open(card.node);
    else dialog.close();
  }

  async function open(node) {
    const { card, why } = await ask("node", { node });
    const actions = actionsFor(card, null, changed);
    const choices = picker(card, actions);
    const text = textOf(card);
    [opened, press] = [node, choices.press];
    const now = card.given.length ? `Given (${card.source}): ` : card.skipped ? "" : card.accepted ? "Predicted and accepted: " : "Predicted: ";
    put(
      dialog,
      h("p", { class: "lead" }, h("span", {}, chip(card) && [now, chip(card)]), h("span", { class: "actions" },
        card.source && h("button", { onclick: once(actions.takeBack) }, "Take the answer back"),
        h("button", { onclick: () => dialog.close() }, "Close"))),
      h("div", { class: "turn" }, h("div", { class: "panel reading" }, text), choices.element, h("section", { class: "linked" }, reasons(why), neighboursOf(card))),
    );
    if (!dialog.open) dialog.showModal();
    text.focus();
  }

  document.addEventListener("keydown", (event) => dialog.open && press(event) && event.preventDefault(), { signal });
  for (const [name, control] of filters) {
    control.value = query.get(name) ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  put(
    root,
    h("div", { class: "filters", role: "search" }, field("Search", words), field("Class", label),
      state.groups.length > 0 && field("Group", group), field("Confidence", confidence), field("Source", source), field("Order", order)),
    total, results, h("div", { class: "actions" }, previous, next), dialog,
  );
  words.focus();
  await load(Math.max(0, parseInt(query.get("start")) || 0));
  onFitted(() => load(wanted));
}
