// Classes: start from the groups, and add, describe, rename and merge.

import { ask, say, state } from "./api.js";
import { lines } from "./card.js";
import { counted, field, h, number, put, select } from "./dom.js";

function form(attributes, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, children);
}

export async function classes(root, { onFitted }) {
  const list = h("div");
  const start = h("a", { class: "button primary", href: "#label" }, "Start labelling");
  const groups = h("div", { class: "groups" });
  const unsaved = new Map(); // what was typed into a row outlasts a change to another
  let descriptions = [];
  let figures = new Map();

  async function change(body, message) {
    const found = await ask("change_class", body);
    unsaved.delete(body.label);
    drawClasses(found);
    await ask("state");
    say(message);
  }

  function figuresOf({ given, predicted, words }) {
    const parts = [counted(given, "label"), predicted != null && `${number(predicted)} predicted`, words?.slice(0, 6).join(", ")];
    return parts.filter(Boolean).join(" · ");
  }

  function row(each, all) {
    const { label } = each;
    const typed = unsaved.get(label) ?? each;
    const save = h("button", { disabled: typed === each }, "Save");
    const oninput = () => {
      unsaved.set(label, { label: name.value, description: description.value });
      save.disabled = false;
    };
    const name = h("input", { value: typed.label, required: true, dir: "auto", "aria-label": `Name of ${label}`, oninput });
    const description = h("input", { value: typed.description, dir: "auto", placeholder: "Description", "aria-label": `Description of ${label}`, oninput });
    const into = select([["", "Merge into…"]], { "aria-label": `Class to merge ${label} into`, onchange: () => (merge.hidden = !into.value) });
    // With hundreds of classes, every row cannot hold them all.
    const fill = () => into.length === 1 && into.append(...all.filter((other) => other !== each).map((other) => h("option", { value: other.label }, other.label)));
    for (const event of ["focus", "pointerdown"]) into.addEventListener(event, fill);
    const merge = h("button", { type: "button", hidden: true, onclick: async () => {
      if (!confirm(`Merge ${label} into ${into.value}? Its ${counted(each.given, "label")} will move, and that cannot be undone.`)) return;
      await change({ action: "merge", label, name: into.value }, `Merged ${label} into ${into.value}`);
      newName.focus();
    } }, "Merge");
    const remove = !each.given && h("button", { type: "button", "aria-label": `Remove ${label}`, onclick: async () => {
      await change({ action: "remove", label }, `Removed ${label}`);
      newName.focus();
    } }, "Remove");
    const submit = async () => {
      await change({ action: "edit", label, name: name.value, description: description.value }, `Saved ${name.value}`);
      [...list.querySelectorAll("input")].find((input) => input.value === name.value.trim())?.focus();
    };
    figures.set(label, h("p", { class: "quiet", dir: "auto" }, figuresOf(each)));
    return form({ class: "class" }, submit, name, description, h("span", { class: "actions" }, save, into, merge, remove), figures.get(label));
  }

  function drawClasses(found) {
    figures = new Map();
    descriptions = found.classes.map((each) => each.description);
    start.hidden = found.classes.length < 2;
    put(list, found.classes.length ? found.classes.map((each) => row(each, found.classes)) : h("p", { class: "quiet" }, "There are none yet. Add your own, or start from the groups below."));
  }

  function group(each) {
    const name = h("input", { value: each.name, required: true, dir: "auto", "aria-label": `Name for the group ${each.name}` });
    const isUsed = state.classes.includes(each.name) || (each.words.length > 2 && descriptions.some((text) => text.endsWith(each.words.slice(-3).join(", "))));
    const add = h("button", { "aria-disabled": String(isUsed) }, isUsed ? "Added" : "Add as a class");
    const submit = async () => {
      if (add.ariaDisabled === "true") return;
      // A description stands for the class, so the name that the user chose is put into it.
      const description = [...new Set([name.value.trim(), ...each.words])].filter((word) => word !== each.name).join(", ");
      await change({ action: "add", name: name.value, description }, `Added ${name.value}`);
      add.ariaDisabled = "true";
      add.textContent = "Added";
    };
    const words = h("p", { dir: "auto" }, h("strong", {}, counted(each.size, "text")), each.words.length > 0 && `: ${each.words.join(", ")}`);
    return form({ class: "panel group" }, submit, h("div", { class: "actions" }, name, add), words, lines(each.typical, () => null));
  }

  const newName = h("input", { required: true, dir: "auto", placeholder: "New class", "aria-label": "Name of a new class" });
  const newDescription = h("input", { dir: "auto", placeholder: "Description (optional)", "aria-label": "Description of the new class" });
  const adding = form({ class: "class" }, async () => {
    await change({ action: "add", name: newName.value, description: newDescription.value }, `Added ${newName.value}`);
    adding.reset();
    newName.focus();
  }, newName, newDescription, h("span", { class: "actions" }, h("button", {}, "Add")));

  const found = await ask("classes");
  const count = h("input", { type: "number", min: 2, max: state.nodes, value: found.groups.length || Math.min(12, state.nodes), required: true });
  const proposing = form({ class: "actions" }, async () => {
    say("Looking for groups…");
    put(groups, (await ask("propose", { count: Number(count.value) })).groups.map(group));
    say(`Found ${groups.children.length} groups`);
  }, field("How many", count), h("button", {}, "Find groups"));

  drawClasses(found);
  put(groups, found.groups.map(group));
  put(
    root,
    h("section", { class: "panel" }, h("div", { class: "lead" }, h("h2", {}, "Your classes"), start),
      h("p", { class: "quiet" }, "The model reads a class's description, or else its name. Renaming and merging keep your labels."), list, adding),
    h("div", { class: "lead" }, h("div", {}, h("h2", {}, "Groups"), h("p", { class: "quiet" }, "Texts that are alike in words and links. Adding a group labels none of them.")), proposing),
    groups,
  );
  onFitted(async () => (await ask("classes")).classes.forEach((each) => figures.has(each.label) && put(figures.get(each.label), figuresOf(each))));
}
