// Talks to the server, and keeps the state that every screen shows.

import { counted, number, percent } from "./dom.js";

const token = new URLSearchParams(location.search).get("token");
const SLOW_MS = 8000; // for the state, which takes a few milliseconds
const $ = (id) => document.getElementById(id);

export const state = {};
export const events = new EventTarget(); // "fitted" fires when the model has caught up, or the server is back
export const address = (path) => `${path}?token=${encodeURIComponent(token)}`;

/** Until the audit has calibrated it, a confidence only ranks, and is not written as a chance. */
export const confidence = (value) => (state.calibrated ? percent(value) : value.toFixed(2));

/** Thrown once the user has been told what went wrong. */
export class Reported extends Error {}

/** A write that was made from an outdated state is refused. Its result then has `error`, and the current state. */
export async function ask(name, body = {}) {
  let response;
  try {
    const signal = name === "state" ? AbortSignal.timeout(SLOW_MS) : null;
    response = await fetch(address(`/api/${name}`), { method: "POST", body: JSON.stringify(body), signal });
  } catch {
    response = null;
  }
  const isLost = !response || response.status === 403;
  const isBack = !isLost && !$("lost").hidden;
  banner("lost", isLost && "This page has lost its server, and takes no answers. Those that it moved on from are saved. " +
    "If tagpipe review has stopped, run it again and open the address that it prints.");
  if (isLost) throw new Reported("The server did not answer.");
  if (isBack) events.dispatchEvent(new Event("fitted"));
  const found = await response.json().catch(() => ({ error: "The server failed. Its terminal says why." }));
  if (found.error) say(found.error, true);
  if (found.error && response.status !== 409) throw new Reported(found.error);
  if (name === "state" || found.state) update(found.state ?? found);
  return found;
}

let fading;

/** Tell the user, and a screen reader, what has just happened. */
export function say(text, isError = false) {
  clearTimeout(fading);
  $("said").textContent = text;
  $("said").className = isError ? "shown error" : "shown";
  fading = setTimeout(() => ($("said").className = ""), isError ? 10000 : 2500);
}

function banner(id, text) {
  $(id).hidden = !text;
  if ($(id).textContent !== (text || "")) $(id).textContent = text || "";
}

function update(now) {
  if (now.changes < state.changes) return; // an answer overtook this response
  const hasFitted = now.summarised !== state.summarised;
  Object.assign(state, now);
  $("name").textContent = now.name;
  $("audit-count").textContent = now.audit ? number(now.audit) : "";
  $("suspects-count").textContent = now.suspects ? number(now.suspects) : "";
  $("progress").textContent = counted(now.labelled, "label");
  $("progress").classList.toggle("learning", now.summarised !== now.changes);
  $("progress").title = now.summarised === now.changes ? "The model is up to date." : "The model is learning.";
  banner("problem", now.problem && `Your answers are saved, but the model cannot learn yet. ${now.problem}`);
  if (hasFitted) events.dispatchEvent(new Event("fitted"));
}
