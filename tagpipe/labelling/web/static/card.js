// A node's text and its linked neighbours.

import { confidence } from "./api.js";
import { counted, h, number } from "./dom.js";

const MAX_TITLE = 160; // characters of a first line that is shown as the title

export function textOf(card) {
  const [first, ...rest] = card.text.trim().split("\n");
  const hasTitle = first.length <= MAX_TITLE;
  const body = (hasTitle ? rest : [first, ...rest]).join("\n").trim();
  return h(
    "article",
    { class: "text", tabindex: 0, "aria-labelledby": "text-id text-title", "aria-describedby": "text-body" },
    h("p", { class: "id", id: "text-id", dir: "auto" }, card.id),
    hasTitle && h("h2", { id: "text-title", dir: "auto" }, first || h("span", { class: "quiet" }, "This node has no text.")),
    !hasTitle && h("h2", { class: "unseen" }, "The text"),
    body && h("div", { class: "body", id: "text-body" }, body.split(/\n\s*\n/).map((paragraph) => h("p", { dir: "auto" }, paragraph))),
    card.cut > 0 && h("p", { class: "quiet" }, `${counted(card.cut, "more character")} not shown.`),
  );
}

/** A given label is solid, and a prediction has a dashed outline and its confidence. */
export function chip(row) {
  if (row.given.length) return h("bdi", { class: "chip given", title: `Given (${row.source})` }, row.given.join("; "));
  if (row.predicted == null) return row.skipped && h("span", { class: "chip" }, "skipped");
  const skipped = row.skipped && "skipped · ";
  const title = row.accepted ? "Predicted and accepted" : "Predicted";
  return h("span", { class: "chip", title }, skipped, h("bdi", {}, row.predicted), ` ${confidence(row.confidence)}`);
}

/** The id and the text each have their own direction, so that a text is cut at its end in any script. */
export const opening = (row) => h("span", { class: "opening", title: row.text }, h("b", { dir: "auto" }, row.id), " ", h("span", { dir: "auto" }, row.text));

export function lines(rows, mark) {
  const line = (row) => h("li", {}, opening(row), mark(row));
  return h("ul", { class: "lines" }, rows.map(line));
}

export function neighboursOf(card) {
  if (!card.degree) return h("p", { class: "quiet" }, "Nothing links to or from this text.");
  const part = card.degree > card.neighbours.length ? `${card.neighbours.length} of ` : "";
  return [h("h3", {}, `Linked texts (${part}${number(card.degree)})`), lines(card.neighbours, chip)];
}
