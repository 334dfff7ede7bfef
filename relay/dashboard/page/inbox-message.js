// One message of a thread.

import { does, h } from "./dom.js";
import { fileList, transfer } from "./files.js";
import { avatar, spoken } from "./inbox-parts.js";
import { isOpen, question } from "./inbox-question.js";
import { markdown, prose, revealed } from "./markdown.js";
import { UNDELIVERED, ago, canRetry, cancelButton, lastStep, number, remarks, retryButton, tag } from "./parts.js";

const STATUSES = {
  outbound: "On its way",
  relayed: "Held by a hub",
  queued: "Delivered",
  leased: "Being read",
  acked: "Read",
  failed: "Failed",
  expired: "Expired unread",
  unconfirmed: "Not confirmed",
  cancelled: "Cancelled unread",
};

/** `text` is what the relay gave of it once. */
export function article(message, text, { person, hasSubject, hasReplyButton }) {
  const { id, own, subject, question: asked } = message;
  // Nobody should answer a question, least of all allow an action, of which a part is out of sight.
  const isUnseen = text.cut && isOpen(message);
  const kinds = { own, guest: message.guest, waits: isOpen(message), event: message.is_event };
  return h(
    ["article.letter", ...Object.keys(kinds).filter((kind) => kinds[kind])].join("."),
    { key: id, tabindex: -1, "aria-label": own ? "Your message" : `Message from ${message.from}`, "data-unread": message.unread && !isOpen(message) && "" },
    heading(message),
    subject && hasSubject && h("h3", h("bdi", prose(subject))),
    markdown(text.body, { wrap: Boolean(asked) }),
    text.payload && h("details", h("summary", "Data"), h("div.markdown", h("div.unparsed", revealed(text.payload)))),
    text.cut && h("button", { ...does("whole", id), key: "whole" }, isUnseen ? "Show all of it, to answer" : "Show all of it"),
    message.files && fileList(id, message.files),
    asked && !isUnseen && question(message, person),
    own && deliveries(message),
    hasReplyButton && h("button.quiet", { ...does("thread", "write", id), key: "reply" }, "Reply", spoken(` to ${message.from}`)),
  );
}

function heading(message) {
  return h(
    "header.line",
    !message.own && avatar(message.from),
    h("bdi.who", message.own ? "You" : message.from),
    message.guest && h("span.tag.warn", { title: "From a guest’s machine, which is trusted less" }, "guest"),
    message.from_person && !message.own && tag("person"),
    message.notice && tag("notice"),
    message.question?.permission && h("span.tag.warn", "permission"),
    message.priority !== "normal" && tag(message.priority),
    ago(message.stored_at),
  );
}

function deliveries({ id, deliveries: shown, recipients, cancellable }) {
  const delivery = ({ id: key, status, recipient_agent_id: to, last_error: error, transfer: progress, ...rest }) =>
    h(
      UNDELIVERED.includes(status) ? "li.error" : "li",
      { key },
      [STATUSES[status] ?? status, " · ", h("bdi", to), remarks({ status, ...rest }), status !== "acked" && !rest.cancel && error && [" · ", h("bdi", error)]],
      progress && transfer(progress),
      lastStep(rest),
    );
  return [
    h("ul.deliveries", shown.map(delivery), recipients > shown.length && h("li", `${number(recipients)} recipients in all`)),
    shown.some(canRetry) && retryButton(id, "your message"),
    cancellable && cancelButton(id),
  ];
}
