// Elements from the tree that the relay's markdown.py makes of a text. Only the kinds named here become elements.

import { h } from "./dom.js";

const SIMPLE = new Set(["blockquote", "br", "em", "hr", "ol", "s", "strong", "tbody", "thead", "tr", "ul"]);
const SCHEMES = new Set(["http:", "https:", "mailto:"]);
// What a reader cannot see, or would take for a plain space: control codes, marks of direction, fillers and odd spaces
const UNSEEN = /((?:(?![\t\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
// Prose needs joiners and marks of direction, but not those that turn letters round.
const OVERRIDES = /([\u202d\u202e]+)/u;
const MAX_MARKS = 1000;

/** The element that shows a tree. With `wrap`, code and tables are folded into the page's width, so that all is in sight. */
export function markdown(tree, { wrap = false } = {}) {
  const element = h(wrap ? "div.markdown.wrapped" : "div.markdown", tree.map(build));
  // Not every browser lets the keyboard into a box that scrolls.
  for (const box of element.querySelectorAll(wrap ? ".table" : ".table, pre")) box.tabIndex = 0;
  return element;
}

/** Text in which each character that cannot be seen is spelled out, as U+202E. */
export function revealed(text, unseen = UNSEEN) {
  const parts = text.split(unseen).map((part, index) => (index % 2 ? [...part].map(codePoint).join("") : part));
  if (parts.length > 2 * MAX_MARKS) return parts.join("");
  return parts.map((part, index) => (index % 2 ? h("span.unseen", { title: "An invisible character" }, part) : part));
}

/** A line of ordinary text, in which no letters can be turned round. */
export const prose = (text) => revealed(text, OVERRIDES);

function codePoint(character) {
  return `‹U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;
}

function build(node) {
  if (typeof node === "string") return prose(node);
  const [kind, attributes, ...children] = node;
  if (kind === "code") return h("code", revealed(children[0]));
  if (kind === "plain") return h("div.unparsed", revealed(children[0]));
  if (kind === "pre") {
    const label = attributes.label && h("span.label", revealed(attributes.label));
    return h("div.code", label, h("pre", h("code", revealed(children[0]))));
  }
  const inner = children.map(build);
  if (kind === "a") return link(attributes, inner);
  if (kind === "p") return h("p", { dir: "auto" }, inner);
  if (kind === "li") return h("li", { value: attributes.value }, inner);
  if (kind === "table") return h("div.table", h("table", inner));
  if (kind === "th" || kind === "td") return h(kind, { "data-align": attributes.align }, inner);
  // A message's headings are no headings of the page.
  if (/^h[1-6]$/.test(kind)) return h(`p.heading.${kind}`, { dir: "auto" }, inner);
  return h(SIMPLE.has(kind) ? kind : "span", inner);
}

/** A link, followed by where it leads unless its own text begins with that. */
function link({ href, title }, inner) {
  const url = parsed(href);
  if (!SCHEMES.has(url?.protocol)) return [inner, " (", revealed(href), ")"];
  const anchor = h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, inner);
  const place = url.protocol === "mailto:" ? url.pathname : url.host;
  const isPlain = [place, url.origin].some((start) => `${anchor.textContent}/`.startsWith(`${start}/`));
  return [anchor, !isPlain && h("span.leads", ` (${place})`), title && [" ", prose(title)]];
}

function parsed(href) {
  try {
    return new URL(href);
  } catch {
    return null;
  }
}
