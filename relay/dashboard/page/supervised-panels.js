// A conversation or a handoff of the supervised node that ?node= names. A conversation takes ?at= and ?until= as a local one does.

import { conversation, layout } from "./conversation.js";
import { h } from "./dom.js";
import { size } from "./files.js";
import { handoff } from "./handoff.js";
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
    const files = one.files.map((each) => (each.attachments ? { ...each, status: fileNames(each.attachments) } : each));
    return `On ${place.query.node}: ${handoff.draw(root, { ...one, files }, place)}`;
  },
};

/** As a local message, but with nothing to press that would write. */
function article(message, previous, isCurrent) {
  const { choices, attachments } = message;
  return layout(message, previous, isCurrent, {
    asked: choices && h("section.asked", { "aria-label": "Question" }, h("div.choices", choices.map((each) => h("bdi.choice", each)))),
    files: attachments && fileNames(attachments),
  });
}

function fileNames(files) {
  const row = (file) => h("li.line", h("bdi.cut", { title: file.name }, file.name), h("span.time", size(file.size)));
  const rest = files.length - MAX_FILES;
  return h("section.files", { "aria-label": "Files" }, h("ul", files.slice(0, MAX_FILES).map(row)), rest > 0 && h("p.note", `And ${rest} more.`));
}
