// The lists that go on where the overview ends: older conversations, and the mail in one queue.

import { h, show } from "./dom.js";
import { conversationList } from "./lists.js";
import { ago, clip, empty, isPerson, isUnread, number, readButton, remarks, route, statusTag, urgency } from "./parts.js";
import { call } from "./relay.js";
import { href } from "./router.js";

export const conversations = {
  name: "conversations",
  // A page may have to look through much mail.
  still: true,
  load: ({ query }, signal) => call("conversations", { before: query.before }, signal),
  draw(root, found, { fresh }) {
    const header = h("header", h("h2", { tabindex: -1 }, "Conversations"), h("a", { href: href("conversations") }, "Newest"));
    const none = !found.conversations.length && empty(found.older ? "None in this stretch of mail" : "No older conversations");
    show(root, h("section.card.mail", header, none, conversationList(found)));
    if (fresh) root.querySelector("h2").focus();
  },
};

/** #/queue/AGENT is a local inbox, #/queue/@NODE the mail for another node, and #/queue all that waits here. */
export const queue = {
  name: "queue",
  panel: true,
  load: ({ id, query }, signal) => call("queue", { id, first: query.first }, signal),
  draw(root, { mail, count, first, previous, next }, { id, fresh }) {
    const turn = (words, to) => to != null && h("a.button.small", { href: href("queue", id, { first: to }), key: words }, words);
    const range = h("span.note", `${number(first + 1)}–${number(first + mail.length)} of ${number(Math.max(count, first + mail.length))}`);
    show(
      root,
      mail.length ? h("ul.mail", mail.map(row)) : empty("Nothing waits here"),
      h("div.line.pager", mail.length > 0 && range, turn("Previous", previous), turn("Next", next)),
    );
    if (fresh) root.scrollIntoView();
    return id == null ? "Waiting here" : id.startsWith("@") ? `Mail to ${id.slice(1)}` : `Waiting for ${id}`;
  },
};

function row(message) {
  const { id, delivery } = message;
  const reader = delivery.recipient_agent_id;
  const preview = message.subject && h("bdi.preview", message.body);
  return h(
    "li.split",
    { key: delivery.id },
    h(
      "a.row",
      { href: href("conversation", message.conversation_id, { at: id }) },
      h(
        "span.line",
        h("bdi.title", message.subject || message.body || "(no text)"),
        message.has_files && clip(),
        urgency(message),
        ago(message.stored_at),
      ),
      h("span.line", h("span.cut", route({ ...message, to: reader }), remarks(delivery), " ", preview), statusTag(delivery)),
    ),
    isUnread(delivery) && !(message.question === "open" && isPerson(reader)) && readButton(id, reader),
  );
}
