// Search. The words are in the URL, so Back from a hit returns to the results.

import { $, does, h, handle, show } from "./dom.js";
import { ago, clip, counted, empty, route } from "./parts.js";
import { call } from "./relay.js";
import { current, go, href, refresh } from "./router.js";

const PAUSE_MS = 250;

let timer = null;

export const search = {
  name: "search",
  nav: () => ({ label: "Search" }),
  still: true,
  /** Reads the first page of hits, or the next if that was asked for. The hits so far are kept in `state`. */
  async load({ query, state }, signal) {
    $("found")?.removeAttribute("aria-busy");
    if (!query.q?.trim() || (state.hits && !state.wantsMore)) return;
    $("found")?.setAttribute("aria-busy", "true");
    try {
      const { messages, more } = await call("search", { text: query.q, before: state.hits?.at(-1).id }, signal);
      Object.assign(state, { hits: [...(state.hits ?? []), ...messages], more, wantsMore: false });
    } finally {
      if (!signal.aborted) $("found")?.removeAttribute("aria-busy");
    }
  },
  draw(root, _, { query: { q = "" }, state: { hits, more }, fresh }) {
    if (!root.contains($("search"))) root.replaceChildren(form(), h("div.card", { id: "found" }));
    const box = $("search").elements[0];
    // The box may be ahead of the URL only while somebody types.
    if (fresh && timer === null) box.value = q;
    const advice = "Every word must occur in the subject, body or payload, or be the name of the sender or a recipient.";
    if (!hits?.length) return show($("found"), empty(hits ? "No mail matches" : "Search the mail", advice));
    show(
      $("found"),
      h("p.more", { role: "status" }, more ? `The newest ${hits.length}` : counted(hits.length, "message")),
      h("ul", hits.map((message) => row(message, q))),
      more && h("button.small.paging", does("moreHits"), "More results"),
    );
  },
};

handle({
  async moreHits() {
    const { state } = current();
    const next = state.hits.length;
    state.wantsMore = true;
    await refresh();
    $("found")?.querySelectorAll("a")[next]?.focus();
  },
});

function form() {
  const box = h("input", { type: "search", placeholder: "Words, or an agent’s name", "aria-label": "Search mail", autocapitalize: "off" });
  const element = h("form", { id: "search", role: "search" }, box);
  const run = () => {
    clearTimeout(timer);
    timer = null;
    if (!box.isConnected || current("panel")) return;
    const url = href("search", null, { q: box.value });
    if (url !== location.hash) return go(url, { replace: true });
    // The same words again ask for what has come since.
    delete current().state.hits;
    refresh();
  };
  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(run, PAUSE_MS);
  });
  element.addEventListener("submit", (event) => {
    event.preventDefault();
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

export function row(message, text, url = href("conversation", message.conversation_id, { at: message.id })) {
  return h(
    "li",
    { key: message.id },
    h(
      "a.row",
      { href: url },
      h(
        "span.line",
        message.subject ? h("bdi.title", marked(message.subject, text)) : h("span.note", "No subject"),
        message.has_files && clip(),
        ago(message.timestamp),
      ),
      h("span.line", route({ ...message, from: marked(message.from, text), to: marked(message.to, text) })),
      h("bdi.snippet", marked(message.snippet, text)),
    ),
  );
}

function marked(text, typed) {
  const words = typed.split(/[\s"“”„]+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!words.length) return text;
  return text.split(new RegExp(`(${words.join("|")})`, "iu")).map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}
