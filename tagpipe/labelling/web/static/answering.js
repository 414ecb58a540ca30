// Sends answers and takes them back. The page moves on only once the server has logged an answer.

import { ask, say } from "./api.js";

const STORE = `answers ${location.search}`; // this tab's own, so that undo outlasts a reload and spares other tabs'
const given = JSON.parse(sessionStorage.getItem(STORE) ?? "[]");
const keep = () => sessionStorage.setItem(STORE, JSON.stringify(given.slice(-500)));
const GLANCE_MS = 300; // in which nobody reads a text
let isBusy = false;
let movedAt = -Infinity;

/** Whether a key comes so soon after an answer that it was meant for the text before, as a double tap is. */
export const isTooSoon = (event) => event.timeStamp - movedAt < GLANCE_MS;

/** With Shift or Alt, an arrow selects text or turns the browser's pages. */
export function isUndo(event) {
  if (event.shiftKey || event.altKey) return false;
  return event.key === (event.ctrlKey || event.metaKey ? "z" : "ArrowLeft");
}

const answerOf = (card) => (card.skipped ? "skip" : card.given.join("; "));

/** A key that is pressed before the next text has appeared was not meant for that text, and is dropped. */
async function alone(work) {
  if (isBusy) return;
  isBusy = true;
  try {
    await work();
  } finally {
    isBusy = false;
  }
}

/** Return the picker's actions. `show` gets the card that follows, or the current one if a write was refused. */
export function actionsFor(card, queue, show) {
  const answer = (labels) => alone(async () => {
    const turn = await ask("answer", { node: card.node, seen: card.entry, labels, queue });
    if (!turn.error) {
      given.push({ node: card.node, seen: turn.entry, queue });
      keep();
      const [before, now] = [answerOf(card), turn.labels.join("; ") || "skip"];
      if (before) say(before === now ? `Kept ${now} for ${card.id}` : `Changed ${before} to ${now} for ${card.id}`);
      else say(turn.labels.length ? `Saved ${now} for ${card.id}` : `Skipped ${card.id}`);
    }
    await moveOn(turn);
  });

  async function moveOn(turn) {
    await show(turn.card, Boolean(turn.error));
    movedAt = performance.now();
  }

  const leave = () => alone(async () => moveOn(queue ? await ask("next", { queue }) : { card }));

  const withdraw = (write) => alone(async () => {
    const turn = await ask("undo", write);
    const place = given.findIndex((each) => each.seen === write.seen);
    if (place >= 0) given.splice(place, 1);
    keep();
    const now = answerOf(turn.card);
    if (!turn.error) say(`Took back the answer for ${turn.card.id}${now && `, which is ${now} again`}`);
    await show(turn.card, Boolean(turn.error));
  });

  /** A queue goes back to the text before. A text that was opened by itself has only its own answers to undo. */
  function undo() {
    const last = given.findLast((each) => each.queue === queue && (queue || each.node === card.node));
    return last ? withdraw(last) : say(`There is nothing to undo ${queue ? "on this screen" : "for this text"}.`);
  }

  return { answer, leave, undo, takeBack: () => withdraw({ node: card.node, seen: card.entry, queue }) };
}
