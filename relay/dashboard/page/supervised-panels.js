// A conversation or a handoff of the supervised node that ?node= names. A conversation takes ?at= and ?until= as a local one does.

import { conversation, delivery } from "./conversation.js";
import { h } from "./dom.js";
import { size } from "./files.js";
import { handoff } from "./handoff.js";
import { text } from "./message.js";
import { ago, route, tag } from "./parts.js";
import { readNode } from "./supervised-reading.js";

const MAX_FILES = 200;

export const nodesConversation = {
  name: "nodes-conversation",
  panel: true,
  still: true,
  load(place, signal) {
    const { node, at, until } = place.query;
    return readNode(node, "conversation", { id: place.id, at, until, whole: place.state.whole }, place, signal);
  },
  draw: (root, found, place) => `On ${place.query.node}: ${conversation.draw(root, found, place, article)}`,
};

export const nodesHandoff = {
  name: "nodes-handoff",
  panel: true,
  still: true,
  load: (place, signal) => readNode(place.query.node, "handoff", { id: place.id }, place, signal),
  draw(root, one, place) {
    // A move goes to the creator's node, since this one may have no copy of the handoff.
    place.query.creator = one.creator;
    const files = one.files.map((each) => (each.attachments ? { ...each, status: fileNames(each.attachments) } : each));
    return `On ${place.query.node}: ${handoff.draw(root, { ...one, files }, place)}`;
  },
};

/** As a local message, but with nothing to press that would write. */
function article(message, previous, isCurrent) {
  const { id, deliveries = [], choices, attachments } = message;
  return h(
    "article.message",
    { key: id, tabindex: -1, "aria-current": isCurrent && "true" },
    h("div.line", route(message), message.priority !== "normal" && tag(message.priority), ago(message.stored_at)),
    message.subject && message.subject !== previous?.subject && h("h3", h("bdi", message.subject)),
    text(message),
    message.payload_type && h("pre.payload", `${message.payload_type} ${message.payload_data ?? ""}`),
    choices && h("section.asked", { "aria-label": "Question" }, h("div.choices", choices.map((each) => h("bdi.choice", each)))),
    attachments && fileNames(attachments),
    h("ul.deliveries", deliveries.map((each) => delivery(each, message, false))),
    message.recipients > deliveries.length && h("p.note", `${message.recipients} recipients in all`),
    h("footer.line", h("code.cut", id)),
  );
}

function fileNames(files) {
  const row = (file) => h("li.line", h("bdi.cut", { title: file.name }, file.name), h("span.time", size(file.size)));
  const rest = files.length - MAX_FILES;
  return h("section.files", { "aria-label": "Files" }, h("ul", files.slice(0, MAX_FILES).map(row)), rest > 0 && h("p.note", `And ${rest} more.`));
}
