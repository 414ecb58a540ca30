// Classes: start from the groups, and add, describe, rename and merge.

import { ask, Reported, say, state } from "./api.js";
import { lines } from "./card.js";
import { counted, field, h, number, once, put, select } from "./dom.js";

const LONG_NAME = 24; // characters, beyond which a name gets a line of its own
const submits = new WeakMap();
const unsaved = new Map(); // what was typed into a row outlasts a change to another, and the browser's Back

function form(attributes, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  const element = h("form", { ...attributes, onsubmit }, children);
  submits.set(element, submit);
  return element;
}

/** The model reads a description in place of the name, so a group's has the name that the user chose. */
function describe(group, name) {
  const isOwn = name && name !== group.name && !group.words.includes(name);
  return (isOwn ? [name, ...group.words] : group.words).join(", ");
}

export async function classes(root, { signal, onFitted }) {
  const list = h("div");
  const start = h("a", { class: "button primary", href: "#label" }, "Start labelling");
  const groups = h("div", { class: "groups" });
  const adders = new Map(); // each group's button
  let current = await ask("classes");
  let figures = new Map();

  async function change(body, message) {
    current = await ask("change_class", body);
    if (!current.error) unsaved.delete(body.label);
    else if (unsaved.has(body.label)) delete unsaved.get(body.label).seen; // the refusal has shown the other one
    drawClasses();
    if (current.error) throw new Reported(current.error);
    await ask("state");
    say(message);
  }

  const edited = () => [...root.querySelectorAll(".class input, .group input")].find((input) => input.value !== input.defaultValue.replace(/[\r\n]/g, ""));

  /** Following a link saves what was typed. What cannot be saved keeps the user here, with the reason. */
  async function leave(event) {
    const link = event.target.closest("a[href^='#']");
    if (!link || !edited()) return;
    event.preventDefault();
    if (event.detail > 1) return;
    for (let input; (input = edited()); ) await submits.get(input.form)();
    location.hash = link.hash;
  }

  function figuresOf({ given, predicted, words }) {
    const parts = [counted(given, "label"), predicted != null && `${number(predicted)} predicted`, words?.slice(0, 6).join(", ")];
    return parts.filter(Boolean).join(" · ");
  }

  function row(each, all) {
    const { label } = each;
    const seen = unsaved.get(label)?.seen ?? each.description;
    const save = h("button", { disabled: !unsaved.has(label) }, "Save");
    const note = (typed) => {
      unsaved.set(label, { ...unsaved.get(label), ...typed, seen });
      save.disabled = false;
    };
    const name = h("input", { value: label, class: label.length > LONG_NAME && "long", required: true, dir: "auto", "aria-label": `Name of ${label}`, oninput: rename });
    const description = h("input", {
      value: each.description.replace(/\s+/g, " "), dir: "auto", placeholder: "Description", "aria-label": `Description of ${label}`,
      oninput: () => note({ description: description.value }),
    });
    name.value = unsaved.get(label)?.name ?? label;
    const renamed = () => {
      const saved = description.defaultValue;
      const from = current.groups.find((own) => own.words.length && saved.startsWith(describe(own, label)));
      return from ? describe(from, name.value.trim()) + saved.slice(describe(from, label).length) : saved;
    };
    const fillIn = () => (description.value = unsaved.get(label)?.description ?? renamed());
    fillIn();

    function rename() {
      note({ name: name.value });
      fillIn();
    }

    const into = select([["", "Merge into…"]], { "aria-label": `Class to merge ${label} into`, onchange: () => (merge.hidden = !into.value) });
    // With hundreds of classes, every row cannot hold them all.
    const fill = () => into.length === 1 && into.append(...all.filter((other) => other !== each).map((other) => h("option", { value: other.label }, other.label)));
    for (const event of ["focus", "pointerdown"]) into.addEventListener(event, fill);
    const merge = h("button", { type: "button", hidden: true, onclick: async () => {
      if (!confirm(`Merge ${label} into ${into.value}? Its ${counted(each.given, "label")} will move, and that cannot be undone.`)) return;
      await change({ action: "merge", label, seen, name: into.value }, `Merged ${label} into ${into.value}`);
      newName.focus();
    } }, "Merge");
    const remove = !each.given && h("button", { type: "button", "aria-label": `Remove ${label}`, onclick: once(async () => {
      await change({ action: "remove", label, seen }, `Removed ${label}`);
      newName.focus();
    }) }, "Remove");
    const submit = async () => {
      await change({ action: "edit", label, seen, name: name.value, description: description.value }, `Saved ${name.value}`);
      [...list.querySelectorAll("input")].find((input) => input.value === name.value.trim())?.focus();
    };
    figures.set(label, h("p", { class: "quiet", dir: "auto" }, figuresOf(each)));
    return form({ class: "class" }, submit, name, description, h("span", { class: "actions" }, save, into, merge, remove), figures.get(label));
  }

  function drawClasses() {
    const all = current.classes;
    figures = new Map();
    start.hidden = all.length < 2;
    put(list, all.length ? all.map((each) => row(each, all)) : h("p", { class: "quiet" }, "There are none yet. Add your own, or start from the groups below."));
    for (const [{ name, words }, add] of adders) {
      const isUsed = all.some((each) => each.label === name || (words.length > 2 && each.description.includes(words.slice(-3).join(", "))));
      add.ariaDisabled = String(isUsed);
      add.textContent = isUsed ? "Added" : "Add as a class";
      add.form.elements[0].readOnly = isUsed;
    }
  }

  function group(each) {
    const name = h("input", { value: each.name, required: true, dir: "auto", "aria-label": `Name for the group ${each.name}` });
    const add = h("button");
    adders.set(each, add);
    const submit = async () => {
      if (add.ariaDisabled !== "true") {
        await change({ action: "add", name: name.value, description: describe(each, name.value.trim()) }, `Added ${name.value}`);
      }
      name.defaultValue = name.value;
    };
    const open = h("a", { href: `#browse?${new URLSearchParams({ group: each.name })}` }, counted(each.size, "text"));
    const words = h("p", {}, open, each.words.length > 0 && [": ", h("bdi", {}, each.words.join(", "))]);
    return form({ class: "panel group" }, submit, h("div", { class: "actions" }, name, add), words, lines(each.typical, () => null));
  }

  function drawAll() {
    adders.clear();
    put(groups, current.groups.map(group));
    drawClasses();
  }

  const newName = h("input", { required: true, dir: "auto", placeholder: "New class", "aria-label": "Name of a new class" });
  const newDescription = h("input", { dir: "auto", placeholder: "Description (optional)", "aria-label": "Description of the new class" });
  const adding = form({ class: "class" }, async () => {
    await change({ action: "add", name: newName.value, description: newDescription.value }, `Added ${newName.value}`);
    adding.reset();
    newName.focus();
  }, newName, newDescription, h("span", { class: "actions" }, h("button", {}, "Add")));

  const count = h("input", { type: "number", min: 2, max: state.nodes, value: current.groups.length || Math.min(12, state.nodes), required: true });
  const proposing = form({ class: "actions" }, async () => {
    say("Looking for groups…");
    current = await ask("propose", { count: Number(count.value) });
    await ask("state");
    drawAll();
    say(`Found ${groups.children.length} groups`);
  }, field("How many", count), h("button", {}, "Find groups"));

  drawAll();
  document.addEventListener("click", leave, { signal });
  addEventListener("beforeunload", (event) => edited() && event.preventDefault(), { signal });
  put(
    root,
    h("section", { class: "panel" }, h("div", { class: "lead" }, h("h2", {}, "Your classes"), start),
      h("p", { class: "quiet" }, "The model reads a class's description, or else its name. Renaming and merging keep your labels."), list, adding),
    h("div", { class: "lead" }, h("div", {}, h("h2", {}, "Groups"), h("p", { class: "quiet" }, "Texts that are alike in words and links. Adding a group labels none of them.")), proposing),
    groups,
  );
  onFitted(async () => (await ask("classes")).classes.forEach((each) => figures.has(each.label) && put(figures.get(each.label), figuresOf(each))));
}
