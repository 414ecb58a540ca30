// Label, Audit and Suspects: one text at a time.

import { actionsFor, isUndo } from "./answering.js";
import { ask, state } from "./api.js";
import { chip, neighboursOf, textOf } from "./card.js";
import { counted, empty, h, key, once, put } from "./dom.js";
import { picker } from "./picker.js";

const PATIENCE_MS = 2000; // for the first fit, before a random text is shown
const DONE = {
  label: ["Every text has an answer", "There is nothing left to label.", "#export", "Export the labels"],
  audit: ["The audit is complete", "It has no more texts to ask for.", "#overview", "See the overview"],
  suspects: ["No suspects", "No label is left to look at again.", "#label", "Go on labelling"],
};
const ADVICE = {
  audit: ["#audit", "Answer the audit to learn how accurate the labels are"],
  suspects: ["#suspects", "Some labels are likely to be wrong"],
  stop: ["#overview", "You can stop: see why"],
};

function lead(name, card, wasRefused) {
  if (card.entry && (wasRefused || name !== "suspects")) {
    const now = card.skipped ? "This text was skipped" : ["This text is labelled ", chip(card)];
    return h("span", {}, now, wasRefused && " by now", ". Keep that, or answer to replace it.");
  }
  if (name === "audit") {
    return [h("span", {}, `${counted(state.audit, "random text")} left. No prediction is shown, and each skip widens the estimate.`)];
  }
  if (name === "suspects" && card.entry) {
    if (card.has_changed) return h("span", {}, "This text has changed since it was labelled ", chip(card), ". Is that still right?");
    return [h("span", {}, "Labelled ", chip(card), ", but the other labels point to ", chip({ ...card, given: [] }), ". Which is right?")];
  }
  if (card.predicted == null) return "Which class fits? This text is a random one, since the model is not ready yet.";
  const advice = ADVICE[state.next_step];
  return [h("span", {}, state.multi_label ? "Which classes fit this text?" : "Which class fits this text?"), advice && h("a", { href: advice[0] }, advice[1])];
}

export async function queue(root, { name, signal, onFitted }) {
  if (state.classes.length < 2) {
    return put(root, empty("Choose your classes first", "Labelling takes at least two.", "#classes", "Choose classes"));
  }
  let press = () => false;
  let shown = null;

  function show(card, wasRefused = false) {
    if (signal.aborted) return;
    const actions = actionsFor(card, name, show);
    shown = card;
    if (!card) {
      press = (event) => isUndo(event) && !event.repeat && actions.undo();
      const done = empty(...DONE[name]);
      done.append(h("button", { onclick: once(actions.undo) }, key("←"), "Undo"));
      return put(root, done).querySelector("a").focus();
    }
    const choices = picker(card, actions, name === "suspects" && !wasRefused);
    const text = textOf(card);
    press = choices.press;
    put(
      root,
      h("p", { class: "lead" }, lead(name, card, wasRefused)),
      h("div", { class: "turn" }, h("div", { class: "panel reading" }, text), choices.element, h("section", { class: "linked" }, neighboursOf(card))),
    );
    scrollTo(0, 0);
    text.focus({ preventScroll: true });
  }

  async function load() {
    const { card } = await ask("next", { queue: name });
    if (shown === null) show(card);
  }

  document.addEventListener("keydown", (event) => press(event) && event.preventDefault(), { signal });
  // A text that is on the screen never changes under the reader. Only an empty queue is looked at again.
  onFitted(() => shown === null && load());
  if (state.fitted || name === "audit") return load();
  put(root, h("p", { class: "quiet" }, "Fitting the model…"));
  if (name === "label") setTimeout(() => shown === null && !signal.aborted && load(), PATIENCE_MS);
}
