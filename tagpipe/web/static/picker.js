// The classes to answer with, by mouse or by keyboard. Letters are no shortcuts, since typing finds a class.

import { confidence, state } from "./api.js";
import { counted, h, key, put } from "./dom.js";

const NUMBERED = 9;
const MIN_SHOWN = 0.03; // of a class's probability
const MAX_SHOWN = 40; // beyond that, typing is quicker than reading

/** Return the element, and a function that handles a key and says whether it did. */
export function picker(card, { answer, undo }, isSuspect = false) {
  const pass = () => answer(isSuspect ? card.given : ["skip"]);
  const ticked = new Set(state.multi_label ? card.given.filter((label) => label !== "none") : []);
  const list = h("ol", { class: "choices" });
  const found = h("p", { class: "quiet", role: "status" });
  const find = h("input", {
    type: "search", placeholder: "Type to find a class", "aria-label": "Find a class", autocomplete: "off", oninput: draw,
  });
  const save = h("button", { class: "primary wide", onclick: (event) => event.detail < 2 && answer([...ticked]) });
  let shown = [];
  // A digit that begins a class's name is typing, or "3D printing" would answer with the third class.
  const isShortcut = (digit) => !card.classes.some((each) => each.label.startsWith(digit));
  // The second click of a double click would fall on the next text.
  const once = (act) => (event) => event.detail < 2 && act();
  const ownAnswer = () => ["none", "skip"].find((word) => word === find.value.trim().toLowerCase());

  function choose(label) {
    if (!state.multi_label) return answer([label]);
    if (!ticked.delete(label)) ticked.add(label);
    const wasFocused = list.contains(document.activeElement);
    find.value = "";
    draw();
    if (wasFocused) list.children[shown.findIndex((each) => each.label === label)]?.firstChild.focus();
  }

  function matches() {
    const typed = find.value.trim().toLocaleLowerCase();
    const rank = ({ label, description }) => {
      const name = label.toLocaleLowerCase();
      const tests = [name === typed, name.startsWith(typed), name.includes(typed), description.toLocaleLowerCase().includes(typed)];
      return tests.indexOf(true);
    };
    return typed ? card.classes.filter((each) => rank(each) >= 0).sort((a, b) => rank(a) - rank(b)) : card.classes;
  }

  function draw() {
    const all = matches();
    const isTyping = find.value.trim() !== "";
    shown = all.filter((each, place) => place < MAX_SHOWN || ticked.has(each.label));
    put(list, shown.map((each, place) => {
      const shortcut = isTyping ? place === 0 && !ownAnswer() && "Enter" : place < NUMBERED && isShortcut(place + 1) && String(place + 1);
      return h("li", {}, h(
        "button",
        {
          class: "choice", title: each.description || null, style: { "--share": each.probability >= MIN_SHOWN ? each.probability : 0 },
          "aria-pressed": state.multi_label && String(ticked.has(each.label)), "aria-keyshortcuts": shortcut,
          onclick: once(() => choose(each.label)),
        },
        shortcut ? key(shortcut === "Enter" ? "↵" : shortcut) : h("span", { class: "no-key" }),
        h("bdi", { class: "name" }, each.label),
        each.probability >= MIN_SHOWN && h("span", { class: "quiet" }, confidence(each.probability)),
      ));
    }));
    if (ownAnswer()) found.textContent = `Enter answers ${ownAnswer()}.`;
    else if (isTyping) found.textContent = all.length ? `Enter chooses ${all[0].label}.` : "No class has that in its name or description.";
    else if (ticked.size) found.textContent = `Ticked: ${[...ticked].join("; ")}`;
    else found.textContent = all.length > shown.length ? `Type to reach the other ${all.length - shown.length}.` : "";
    put(save, key("↵"), ticked.size ? `Save ${counted(ticked.size, "label")}` : "Tick every class that fits");
    save.disabled = !ticked.size;
  }

  function move(step) {
    const stops = [find, ...list.querySelectorAll("button")];
    stops[Math.max(0, stops.indexOf(document.activeElement)) + step]?.focus();
  }

  function press(event) {
    const { key: name, target } = event;
    const isTyping = target === find && find.value !== "";
    const pressed = /^\d$/.test(name) ? name : !event.shiftKey && /^Digit(\d)$/.exec(event.code)?.[1]; // as on a French keyboard
    const digit = pressed && isShortcut(pressed) && pressed;
    if (event.altKey || event.isComposing || (target !== find && target.matches("input, select, textarea"))) return false;
    if (event.ctrlKey || event.metaKey) {
      if (name !== "z" || isTyping) return false;
      undo();
    } else if (name === "Escape") {
      if (!find.value) return false;
      find.value = "";
      draw();
    } else if ((name === "ArrowDown" || name === "ArrowUp") && (target === find || list.contains(target))) {
      move(name === "ArrowDown" ? 1 : -1);
    } else if (event.repeat) {
      return !isTyping && (Boolean(digit) || ["ArrowLeft", "ArrowRight", "Enter"].includes(name)); // a held key answers once
    } else if (name === "Enter") {
      if (ownAnswer()) answer([ownAnswer()]);
      else if (isTyping && shown.length) choose(shown[0].label);
      else if (ticked.size && !isTyping && (list.contains(target) || !target.matches("a, button"))) answer([...ticked]);
      else return false;
    } else if (isTyping) {
      return false;
    } else if (digit === "0") {
      answer(["none"]);
    } else if (digit) {
      if (shown[digit - 1]) choose(shown[digit - 1].label);
    } else if (name === "ArrowRight") {
      pass();
    } else if (name === "ArrowLeft") {
      undo();
    } else {
      if (name.length === 1 && name !== " ") find.focus();
      return false;
    }
    return true;
  }

  const action = (shortcut, sign, name, title, act) => h("button", { title, onclick: once(act), "aria-keyshortcuts": shortcut }, shortcut && key(sign), name);
  const none = card.none >= 0.2 ? `None ${confidence(card.none)}` : "None";
  const actions = h(
    "div",
    { class: "actions" },
    action(isShortcut(0) && "0", "0", none, "No class fits this text", () => answer(["none"])),
    action("ArrowRight", "→", isSuspect ? "Keep" : "Skip", isSuspect ? "The given label is right" : "I cannot tell", pass),
    action("ArrowLeft", "←", "Undo", "Take back my last answer", undo),
  );
  draw();
  const element = h("section", { class: "panel picker", "aria-label": "Your answer" }, find, list, found, state.multi_label && save, actions);
  return { element, press };
}
