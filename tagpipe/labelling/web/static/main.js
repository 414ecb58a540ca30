// Shows the screen that the address names.

import { ask, events, Reported, state } from "./api.js";
import { browse } from "./browse.js";
import { classes } from "./classes.js";
import { h, put } from "./dom.js";
import { exportFiles } from "./export.js";
import { overview } from "./overview.js";
import { queue } from "./queue.js";

const POLL_MS = 1000;
const SCREENS = { label: queue, audit: queue, suspects: queue, overview, browse, classes, export: exportFiles };
const main = document.querySelector("main");
let leaving = new AbortController();
let isShown = false;

async function show() {
  if (!state.classes) return;
  isShown = true;
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [asked, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(SCREENS, asked) ? asked : state.classes.length < 2 ? "classes" : "label";
  const title = name[0].toUpperCase() + name.slice(1);
  if (name !== asked) history.replaceState(null, "", `#${name}`);
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${name}` ? "page" : "false");
  }
  document.title = `${title} · ${state.name} · tagpipe`;
  const root = h("div", { id: `${name}-screen` });
  put(main, h("h1", { class: "unseen" }, title), root).focus({ preventScroll: true });
  scrollTo(0, 0);
  const onFitted = (listener) => events.addEventListener("fitted", listener, { signal });
  try {
    await SCREENS[name](root, { name, signal, onFitted, query: new URLSearchParams(query) });
  } catch (error) {
    if (!(error instanceof Reported) || signal.aborted) throw error;
    put(root, h("p", { class: "quiet" }, `${error.message} This screen appears as soon as it can be loaded.`));
    isShown = false;
  }
}

function poll() {
  ask("state").then(() => void (isShown || show())).finally(() => setTimeout(poll, POLL_MS));
}

addEventListener("unhandledrejection", (event) => event.reason instanceof Reported && event.preventDefault());
addEventListener("hashchange", show);
poll();
