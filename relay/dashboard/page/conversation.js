// One conversation, with each message's deliveries. With ?at=ID it opens at that message, and with ?until=ID it ends there.

import { isOwnName, replyButton } from "./composer.js";
import { does, h, show } from "./dom.js";
import { fileList, transfer } from "./files.js";
import { loadDetail, text } from "./message.js";
import { UNDELIVERED, ago, bareName, canRetry, cancelButton, empty, isPerson, isUnread, lastStep, readButton, remarks, retryButton, route, statusTag, tag, usualPerson } from "./parts.js";
import { session } from "./relay.js";
import { href } from "./router.js";

export const conversation = {
  name: "conversation",
  panel: true,
  load: (place, signal) => loadDetail(place, signal, { at: place.query.at, until: place.query.until }),
  /** Another node's conversation is drawn here too, with a `drawMessage` of its own. */
  draw(root, { messages, earlier, later }, { name, id, query, fresh }, drawMessage = article) {
    const turn = (words, to) => h("a.button.small.paging", { href: href(name, id, { node: query.node, ...to }), key: words }, words);
    show(
      root,
      earlier && turn("Earlier", { until: earlier }),
      messages.map((message, index) => drawMessage(message, messages[index - 1], message.id === query.at)),
      later && [turn("Later", { at: later }), turn("Go to the latest", {})],
      !messages.length && empty("No text to show", "This node has no such conversation, or a clean-up has removed its text."),
    );
    const start = fresh && (root.querySelector("[aria-current]") ?? root.querySelector("article:last-of-type"));
    if (start) {
      start.focus({ preventScroll: true });
      start.scrollIntoView();
    }
    return messages.find((message) => message.subject)?.subject ?? "Conversation";
  },
};

function article(message, previous, isCurrent) {
  const { id, question, deliveries } = message;
  if (message.outdated) {
    return h("article.message.note", placed(id, isCurrent), "A delivery failed here. That no longer holds: see its message above.");
  }
  const isClosed = Boolean(question) && !["open", "expired"].includes(question.state);
  return layout(message, previous, isCurrent, {
    asked: question && choices(message),
    files: message.files && fileList(id, message.files),
    isClosed,
    buttons: [
      !isClosed && deliveries.some(canRetry) && retryButton(id, id),
      message.cancellable && cancelButton(id),
      !message.notice && replyButton(replyTo(message)),
    ],
  });
}

const placed = (id, isCurrent) => ({ key: id, tabindex: -1, "aria-current": isCurrent && "true" });

/** A message of this node or of a supervised one. The caller draws its choices, files and buttons, in which those differ. */
export function layout(message, previous, isCurrent, { asked, files, isClosed, buttons }) {
  const { id, deliveries = [] } = message;
  return h(
    deliveries.some(isUnread) ? "article.message.unread" : "article.message",
    placed(id, isCurrent),
    h("div.line", route(message), message.priority !== "normal" && tag(message.priority), ago(message.stored_at)),
    message.subject && message.subject !== previous?.subject && h("h3", h("bdi", message.subject)),
    text(message),
    message.payload_type && h("pre.payload", `${message.payload_type} ${message.payload_data ?? ""}`),
    asked,
    files,
    h("ul.deliveries", deliveries.map((each) => delivery(each, message, isClosed))),
    message.recipients > deliveries.length && h("p.note", `${message.recipients} recipients in all`),
    h("footer.line", h("code.cut", id), buttons),
  );
}

/** A question's choices and its state. While a reader here can answer, a choice starts that reply. */
function choices(message) {
  const { state, answer, answered_by, reason } = message.question;
  const reply = replyTo(message);
  const canAnswer = state === "open" && reply.to === message.from;
  const offer = (choice) =>
    canAnswer ? h("button.small", does("compose", { ...reply, choice, choices: message.choices }), h("bdi", choice)) : h("bdi.choice", choice);
  return h(
    "section.asked",
    { "aria-label": "Question" },
    h("div.choices", message.choices.map(offer)),
    h("p.note", tag(state), " ", answered_by && [h("bdi", answered_by), ": ", h("bdi", answer)], reason && h("bdi", reason)),
  );
}

function delivery(each, message, isClosed) {
  const { id, status, recipient_agent_id: reader, attempt, max_attempts, last_error, transfer: progress } = each;
  const hasEnded = UNDELIVERED.includes(status);
  // An error outlasts its attempt. Once the mail has been taken, or waits for another try, it is no longer the news.
  const isPast = ["queued", "leased"].includes(status);
  const notes = [
    hasEnded && attempt > 1 && `attempt ${attempt} of ${max_attempts}`,
    last_error && (isPast ? `being tried again after: ${last_error}` : last_error),
  ];
  const about = [
    isClosed && hasEnded ? h("span.tag.plain", "closed") : statusTag(each),
    " ",
    h("bdi", reader),
    remarks(each),
    status !== "acked" && !isClosed && !each.cancel && notes.map((note) => note && [" · ", h("bdi", note)]),
  ];
  const awaitsAnswer = message.question?.state === "open" && isPerson(reader);
  const button = isUnread(each) && !awaitsAnswer && readButton(message.id, reader);
  return h("li", { key: id }, h("div.line", h("span", about), button), progress && transfer(progress), lastStep(each));
}

/** One's own message is followed up under the same name. Any other is answered as its reader here, if it has one. */
function replyTo(message) {
  const readers = message.deliveries.filter((each) => each.local).map((each) => each.recipient_agent_id);
  const isHere = !message.from.includes("@") || message.from.endsWith(`@${session().node}`);
  const isOwn = isHere && (message.written_on_page || isOwnName(message.from));
  // Mail from one of the node's persons to another is no mail of the reader's own.
  const me = readers.find((name) => bareName(name) === usualPerson());
  const reader = me ?? (isOwn ? null : (readers.find(isOwnName) ?? readers[0]));
  const to = message.to.startsWith("#") || !reader ? message.to : message.from;
  // A closed question takes no reply, but its conversation goes on.
  const isClosed = Boolean(message.question) && message.question.state !== "open";
  const thread = isClosed ? { conversation_id: message.conversation_id } : { reply_to: message.id };
  return { from: reader ?? message.from, to, ...thread };
}
