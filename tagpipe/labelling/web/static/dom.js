// Builds elements. A string child always becomes a text node, so a user's text is never read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace an element's children. Those that are false, null or undefined are left out. */
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const number = (value) => value.toLocaleString("en-US");
export const percent = (value) => `${Math.round(100 * value)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const key = (name) => h("kbd", { "aria-hidden": "true" }, name);
/** The second click of a double click would fall on whatever has taken the button's place. */
export const once = (act) => (event) => event.detail < 2 && act();
export const field = (name, control) => h("label", { class: "field" }, h("span", {}, name), control);

export function select(options, attributes) {
  return h("select", attributes, options.map(([value, name]) => h("option", { value }, name)));
}

/** A heading that ends in "#" is that of a column of numbers. */
export function table(headings, rows) {
  const kind = (column) => (headings[column].endsWith("#") ? "number" : null);
  const head = headings.map((name, column) => h("th", { scope: "col", class: kind(column) }, name.replace(/#$/, "")));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell, column) => h("td", { class: kind(column) }, cell))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

export function empty(title, text, href, action) {
  const link = href && h("a", { class: "button primary", href }, action);
  return h("section", { class: "panel empty" }, h("h2", {}, title), h("p", {}, text), link);
}
