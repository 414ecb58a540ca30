// Sends answers and takes them back. The page moves on only once the server has logged an answer.

import { ask, say } from "./api.js";

const STORE = `answers ${location.search}`; // this tab's own, so that undo outlasts a reload and spares other tabs'
const given = JSON.parse(sessionStorage.getItem(STORE) ?? "[]");
const keep = () => sessionStorage.setItem(STORE, JSON.stringify(given.slice(-500)));
let isBusy = false;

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

/** Return the picker's two actions. `show` gets the card that follows. */
export function actionsFor(card, queue, show) {
  const answer = (labels) => alone(async () => {
    const turn = await ask("answer", { node: card.node, labels, queue });
    given.push({ node: card.node, entry: turn.entry, queue });
    keep();
    say(labels[0] === "skip" ? `Skipped ${card.id}` : `Saved ${labels.join("; ")} for ${card.id}`);
    await show(turn.card);
  });
  const undo = () => alone(async () => {
    const last = given.findLastIndex((each) => each.queue === queue);
    if (last < 0) return say("There is nothing to undo on this screen.");
    const turn = await ask("undo", given[last]);
    given.splice(last, 1);
    keep();
    say(`Took back the answer for ${turn.card.id}`);
    await show(turn.card);
  });
  return { answer, undo };
}
