// Building and updating elements. Strings only ever become text nodes, so mail cannot become markup.

const SVG = new Set(["svg", "g", "line", "path", "rect", "title"]);

const handlers = {};

export const $ = (id) => document.getElementById(id);

/** h("li.row", {key: id}, ...children). The attributes are optional, and false or null leaves one, or a child, out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const { style, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(key === "key" ? "data-key" : key, value);
  }
  // The content security policy refuses style attributes, but allows setting the property.
  if (style) element.style.cssText = style;
  element.append(...present(children));
  return element;
}

/** The attributes of a button that calls one of the handlers. Unlike a listener, they survive show(). */
export function does(handler, ...given) {
  return { type: "button", "data-do": handler, "data-with": JSON.stringify(given) };
}

/** Adds functions that does() can name. */
export function handle(added) {
  Object.assign(handlers, added);
}

document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("[data-do]");
  // The first click of two may have removed a row, and put the next row's button under the second.
  if (detail > 1 && button?.hasAttribute("data-once")) return;
  if (button) handlers[button.dataset.do](...JSON.parse(button.dataset.with ?? "[]"));
});

/** Shows a banner with this text, in its first span if it has one, or hides it if there is none. */
export function banner(element, text) {
  element.hidden = !text;
  show(element.querySelector("span") ?? element, text);
}

/** Makes `parent` hold these children, keeping what is unchanged, so that focus, selection and scrolling survive. */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const old = new Map(identified([...parent.childNodes]));
  const kept = identified(wanted).map(([id, node]) => (old.has(id) ? update(old.get(id), node) : node));
  const staying = new Set(kept);
  for (const node of old.values()) if (!staying.has(node)) node.remove();
  const focused = document.activeElement;
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
  if (focused !== document.activeElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
}

/** Rows are matched by their keys, so that a button under the pointer never comes to stand for another message. */
function identified(nodes) {
  const counts = new Map();
  return nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  });
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) {
    old.data = fresh.data;
    return old;
  }
  // An update leaves an element open or folded, as the reader set it.
  if (old instanceof HTMLDetailsElement) fresh.open = old.open;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, ...fresh.childNodes);
  return old;
}
