// Search. The words are in the URL, so Back from a hit returns to the results.

import { $, h, show } from "./dom.js";
import { ago, clip, counted, empty, route } from "./parts.js";
import { read } from "./relay.js";
import { go, href } from "./router.js";

const PAUSE_MS = 250;

let timer = null;

export const search = {
  name: "search",
  nav: () => ({ label: "Search" }),
  still: true,
  load: ({ query }, signal) => query.q?.trim() && read("search", { text: query.q }, signal),
  draw(root, found, { query }) {
    if (!root.contains($("search"))) root.replaceChildren(form(query.q), h("div.card", { id: "found" }));
    const none = empty("No mail matches", "Every word must occur in the subject, body or payload.");
    if (!found) return show($("found"), empty("Search this node’s mail"));
    const count = h("p.more", found.more ? `the newest ${found.messages.length}` : counted(found.messages.length, "message"));
    show($("found"), found.messages.length ? [count, h("ul", found.messages.map((message) => row(message, query.q)))] : none);
  },
};

function form(text) {
  const box = h("input", { type: "search", value: text, placeholder: "Search mail", "aria-label": "Search mail" });
  const element = h("form", { id: "search", role: "search" }, box);
  const run = () => go(href("search", null, { q: box.value }), { replace: true });
  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(run, PAUSE_MS);
  });
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    clearTimeout(timer);
    run();
  });
  queueMicrotask(() => box.focus());
  return element;
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    if ($("search")) $("search").elements[0].focus();
    else go(href("search"));
  }
});

function row(message, text) {
  return h(
    "li",
    { key: message.id },
    h(
      "a.row",
      { href: href("conversation", message.conversation_id, { at: message.id }) },
      h(
        "span.line",
        h("bdi.title", marked(message.subject || "(no subject)", text)),
        message.has_files && clip(),
        ago(message.timestamp),
      ),
      h("span.line", route(message)),
      h("bdi.snippet", marked(message.snippet, text)),
    ),
  );
}

function marked(text, typed) {
  const words = typed.split(/[\s"“”„]+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!words.length) return text;
  return text.split(new RegExp(`(${words.join("|")})`, "iu")).map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}
