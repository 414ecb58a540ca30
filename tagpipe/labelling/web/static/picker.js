// The classes to answer with, by mouse or by keyboard. Letters are no shortcuts, since typing finds a class.

import { isTooSoon, isUndo } from "./answering.js";
import { confidence, state } from "./api.js";
import { counted, h, key, once, put } from "./dom.js";

const NUMBERED = 9;
const MIN_SHOWN = 0.03; // of a class's probability
const MAX_SHOWN = 40; // beyond that, typing is quicker than reading
const ACCENTS = /[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]/g; // as in search.py
const fold = (text) => text.normalize("NFKD").replace(ACCENTS, "").toLowerCase();

/** Return the element, and a function that handles a key and says whether it did. */
export function picker(card, { answer, leave, undo }, isSuspect = false) {
  // Passing never replaces an answer. It confirms a suspect's label, which is then asked about no more.
  const pass = () => (!card.entry ? answer(["skip"]) : isSuspect && !card.skipped ? answer(card.given) : leave());
  const ticked = new Set(state.multi_label ? card.given.filter((label) => label !== "none") : []);
  const list = h("ol", { class: "choices", onfocusout: () => highlight(null) });
  const found = h("p", { class: "quiet found", role: "status" });
  const find = h("input", {
    type: "search", placeholder: "Type to find a class", "aria-label": "Find a class", autocomplete: "off", oninput: draw,
  });
  const save = h("button", { class: "primary wide", onclick: once(() => answer([...ticked])) });
  let shown = [];
  let highlighted = null; // the class that the focus has moved to
  // A digit that begins a class's name is typing, or "3D printing" would answer with the third class.
  const isShortcut = (digit) => !card.classes.some((each) => each.label.startsWith(digit));
  const ownAnswer = () => ["none", "skip"].find((word) => word === find.value.trim().toLowerCase());

  function choose(label) {
    if (!state.multi_label) return answer([label]);
    if (!ticked.delete(label)) ticked.add(label);
    const wasFocused = list.contains(document.activeElement);
    find.value = "";
    draw();
    if (wasFocused) list.children[shown.findIndex((each) => each.label === label)]?.firstChild.focus();
    highlight(null);
  }

  function matches() {
    const typed = fold(find.value.trim());
    const hasEachWord = (text) => typed.split(/\s+/).every((word) => text.includes(word));
    const rank = ({ label, description }) => {
      const name = fold(label);
      const isExact = label.toLowerCase() === find.value.trim().toLowerCase();
      return [isExact, name === typed, name.startsWith(typed), hasEachWord(name), hasEachWord(`${name} ${fold(description)}`)].indexOf(true);
    };
    return typed ? card.classes.filter((each) => rank(each) >= 0).sort((a, b) => rank(a) - rank(b)) : card.classes;
  }

  /** Return the class that Enter chooses, if any. The line under the list names the same one. */
  function entered() {
    if (find.value.trim()) return highlighted ?? (ownAnswer() ? null : shown[0]?.label);
    return ticked.has(highlighted) ? null : highlighted;
  }

  function highlight(label) {
    highlighted = label;
    const hidden = card.classes.length - shown.length;
    if (entered()) found.textContent = `Enter ${ticked.has(entered()) ? "unticks" : "chooses"} ${entered()}.`;
    else if (ownAnswer()) found.textContent = `Enter answers ${ownAnswer()}.`;
    else if (find.value.trim()) found.textContent = "No class has that in its name or description.";
    else if (ticked.size) found.textContent = `Ticked: ${[...ticked].join("; ")}`;
    else found.textContent = hidden ? `Type to reach the other ${hidden}.` : "";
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
          onclick: once(() => choose(each.label)), onfocus: () => highlight(each.label),
        },
        shortcut ? key(shortcut === "Enter" ? "↵" : shortcut) : h("span", { class: "no-key" }),
        h("bdi", { class: "name" }, each.label),
        each.probability >= MIN_SHOWN && h("span", { class: "quiet" }, confidence(each.probability)),
      ));
    }));
    highlight(null);
    put(save, key("↵"), ticked.size ? `Save ${counted(ticked.size, "label")}` : "Tick every class that fits");
    save.disabled = !ticked.size;
  }

  function move(step) {
    const stops = [find, ...list.querySelectorAll("button")];
    stops[Math.max(0, stops.indexOf(document.activeElement)) + step]?.focus();
  }

  function press(event) {
    const { key: name, target } = event;
    const isInList = target === find || list.contains(target);
    const isTyping = isInList && find.value !== "";
    const pressed = /^\d$/.test(name) ? name : !event.shiftKey && /^Digit(\d)$/.exec(event.code)?.[1]; // as on a French keyboard
    const digit = pressed && isShortcut(pressed) && pressed;
    if (event.altKey || event.isComposing || (target !== find && target.matches("input, select, textarea"))) return false;
    const isAnswer = !isTyping && (digit || name === "ArrowRight" || name === "Enter");
    if (isUndo(event) && !isTyping) {
      if (!event.repeat) undo();
    } else if (event.ctrlKey || event.metaKey || (event.shiftKey && name.startsWith("Arrow"))) {
      return false;
    } else if (name === "Escape") {
      if (!find.value) return false;
      find.value = "";
      draw();
    } else if ((name === "ArrowDown" || name === "ArrowUp") && isInList) {
      move(name === "ArrowDown" ? 1 : -1);
    } else if (isAnswer && (event.repeat || isTooSoon(event))) {
      return true; // a key that is held, or tapped twice, answers once
    } else if (name === "Enter") {
      if (entered()) choose(entered());
      else if (ownAnswer()) answer([ownAnswer()]);
      else if (ticked.size && !isTyping && (isInList || !target.matches("a, button"))) answer([...ticked]);
      else return false;
    } else if (!isAnswer) {
      if (name.length === 1 && name !== " ") find.focus();
      return false;
    } else if (name === "ArrowRight") {
      pass();
    } else if (digit === "0") {
      answer(["none"]);
    } else if (shown[digit - 1]) {
      choose(shown[digit - 1].label);
    }
    return true;
  }

  const action = (shortcut, sign, name, title, act) => h("button", { title, onclick: once(act), "aria-keyshortcuts": shortcut }, shortcut && key(sign), name);
  const none = card.none >= 0.2 ? `None ${confidence(card.none)}` : "None";
  const actions = h(
    "div",
    { class: "actions" },
    action(isShortcut(0) && "0", "0", none, "No class fits this text", () => answer(["none"])),
    action("ArrowRight", "→", card.entry ? "Keep" : "Skip", card.entry ? "Leave the answer as it is" : "I cannot tell", pass),
    action("ArrowLeft", "←", "Undo", "Take back my last answer", undo),
  );
  draw();
  const element = h("section", { class: "panel picker", "aria-label": "Your answer" }, find, list, found, state.multi_label && save, actions);
  return { element, press };
}
