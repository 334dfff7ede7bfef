// The nodes that this one supervises. #/nodes lists the handoffs that await approval on any of them. #/nodes/NAME lists one
// node's conversations, with ?show=handoffs its handoffs, and with ?q=WORDS its hits. ?before= turns the page.

import { h, show } from "./dom.js";
import { conversationList, handoffRow } from "./lists.js";
import { counted, dot, empty } from "./parts.js";
import { Refused, session } from "./relay.js";
import { current, go, href, refresh } from "./router.js";
import { row as hitRow } from "./search.js";
import { readNode } from "./supervised-reading.js";

export const nodes = {
  name: "nodes",
  nav: ({ supervised }) => supervised.length > 0 && { label: "Nodes" },
  still: true,
  load: (place, signal) => (place.id ? loadNode(place, signal) : loadApprovals(signal)),
  draw(root, found, place) {
    const parts = place.id ? [tabs(place), h("div.card", { key: "found" }, ofNode(found, place))] : approvals(found);
    show(root, picker(place.id), parts);
    const box = root.querySelector("input");
    if (box && place.fresh) box.value = place.query.q ?? "";
  },
};

/** A refusal is a result here, so that the picker stays. */
function refusal(error) {
  if (error instanceof Refused) return { refusal: error.message };
  throw error;
}

async function loadNode(place, signal) {
  const { id, query, state } = place;
  const view = query.q?.trim() ? "search" : query.show === "handoffs" ? "handoffs" : "conversations";
  // A search can take long, so its hits stay until it is sent again.
  if (state.hits && session().supervised.some(({ name }) => name === id)) return state.hits;
  const found = await readNode(id, view, { text: query.q, before: query.before }, place, signal).catch(refusal);
  if (found.messages) state.hits = found;
  return found;
}

function loadApprovals(signal) {
  const ask = (node) => readNode(node, "handoffs", { state: "submitted" }, { fresh: false }, signal).catch(refusal);
  return Promise.all(session().supervised.map(async ({ name }) => ({ node: name, ...(await ask(name)) })));
}

function picker(chosen) {
  const chip = (name, ...words) =>
    h("a.chip", { href: href("nodes", name), key: name ?? " ", "aria-current": name === chosen && "page" }, words);
  const node = ({ name, online }) => chip(name, dot(online ? "online" : "offline"), h("bdi.name", name));
  return h("nav.picker", { "aria-label": "Supervised nodes" }, chip(null, "Awaiting approval"), session().supervised.map(node));
}

function tabs({ id, query }) {
  const tab = (words, shown) =>
    h("a.chip", { href: href("nodes", id, { show: shown }), "aria-current": !query.q && query.show === shown && "page" }, words);
  const box = h("input", { type: "search", placeholder: `Search ${id}`, "aria-label": `Search ${id}`, autocapitalize: "off" });
  return h("form.picker", { role: "search", "data-node": id }, tab("Conversations"), tab("Handoffs", "handoffs"), box);
}

document.addEventListener("submit", (event) => {
  const { dataset, elements } = event.target;
  if (!dataset.node) return;
  event.preventDefault();
  const url = href("nodes", dataset.node, { q: elements[0].value });
  if (url !== location.hash) return go(url);
  // The same words again ask for what has come since.
  delete current().state.hits;
  refresh();
});

function ofNode(found, { id: node, query }) {
  if (found.refusal) return empty("Not available", found.refusal);
  const older = (words) => found.next && h("a.button.small.paging", { href: href("nodes", node, { ...query, before: found.next }) }, words);
  const link = (id, at) => href("nodes-conversation", id, { node, at });
  if (found.handoffs) return found.handoffs.length ? handoffList(found, node) : empty("No handoffs");
  if (found.conversations) {
    const list = conversationList(found, (one) => link(one.conversation_id));
    return [found.conversations.length ? list : empty("No mail to show"), older("Older conversations")];
  }
  const hit = (one) =>
    hitRow({ ...one, snippet: one.snippet ?? "", timestamp: one.stored_at, has_files: "attachments" in one }, query.q, link(one.conversation_id, one.id));
  if (!found.messages.length) return empty("No mail matches");
  return [h("p.more", { role: "status" }, counted(found.messages.length, "message")), h("ul", found.messages.map(hit)), older("More results")];
}

function handoffList({ handoffs, more }, node) {
  const row = (one) => handoffRow(one, href("nodes-handoff", one.handoff_id, { node }));
  return [h("ul", handoffs.map(row)), more && h("p.more", "Only the newest are listed.")];
}

function approvals(results) {
  if (!results.length) return h("div.card", empty("No node allows this one to read it", "There, run ", h("code", "agent-comm supervise allow")));
  const listed = new Set();
  const isFirst = ({ handoff_id, ended }) => !ended && !listed.has(handoff_id) && listed.add(handoff_id);
  const card = ({ node, refusal, handoffs, more }) => {
    const waiting = handoffs?.filter(isFirst);
    const none = handoffs?.length ? "Nothing else awaits approval." : "Nothing awaits approval.";
    const body = waiting?.length ? handoffList({ handoffs: waiting, more }, node) : h("p.more", refusal ?? none);
    return h("section.card", { key: node, "aria-label": node }, h("header", h("h2", h("bdi", node))), body);
  };
  return results.map(card);
}
