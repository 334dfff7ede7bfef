// The search box. While it holds text, its results stand in place of the conversations.

import { $, does, h, show } from "./dom.js";
import { ago, clip, counted, empty, route } from "./parts.js";
import { call, explain } from "./relay.js";

const PAUSE_MS = 250;

const box = $("search").elements.text;
let running = null;
let timer = null;

export const isSearching = () => Boolean(box.value.trim());

export function startSearch(onCleared) {
  box.addEventListener("input", () => {
    clearTimeout(timer);
    running?.abort();
    if (isSearching()) timer = setTimeout(search, PAUSE_MS);
    else onCleared();
  });
  $("search").addEventListener("submit", (event) => {
    event.preventDefault();
    clearTimeout(timer);
    if (isSearching()) search();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.closest("input, textarea, select, dialog")) {
      event.preventDefault();
      box.focus();
    }
  });
}

async function search() {
  running?.abort();
  const { signal } = (running = new AbortController());
  const text = box.value;
  show($("mail-title"), "Search");
  show($("mail-note"), "searching…");
  $("mail").parentElement.scrollIntoView({ block: "nearest" });
  try {
    const { messages, more } = await call("search", { text }, signal);
    const none = empty("No mail matches", "Every word must occur in the subject, body or payload.");
    show($("mail-note"), more ? `the newest ${messages.length}` : counted(messages.length, "message"));
    show($("mail"), messages.length ? h("ul", { key: "found" }, messages.map((message) => row(message, text))) : none);
  } catch (error) {
    if (signal.aborted) return;
    show($("mail-note"));
    show($("mail"), empty("The search failed", explain(error)));
  }
}

function row(message, text) {
  return h(
    "li",
    { key: message.id },
    h(
      "button.row",
      does("open", "conversation", message.conversation_id, message.id),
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
