// The small pieces that several panels share.

import { does, h } from "./dom.js";
import { now, session } from "./relay.js";
import * as storage from "./storage.js";

export const UNDELIVERED = ["failed", "expired", "unconfirmed"];

const TONES = {
  good: ["acked", "active", "online", "closed", "answered", "approve", "ready"],
  busy: ["leased", "accepted", "submitted", "working", "unread", "open", "person", "submit"],
  warn: ["outbound", "relayed", "unconfirmed", "idle", "blocked", "high", "guest", "pending"],
  bad: ["failed", "expired", "urgent", "declined", "ended", "overdue"],
};
const CANCELS = { requested: "being cancelled", reader_told: "cancelled after a reader had it", uncertain: "cancelled, but perhaps read before" };
const UNITS = [["d", 86400], ["h", 3600], ["min", 60]];

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalised = (words) => words[0].toUpperCase() + words.slice(1);

/** The first few of a list of names, and how many more there are. */
export const firstFew = (names, limit = 10) => names.slice(0, limit).join(", ") + (names.length > limit ? ` and ${names.length - limit} more` : "");

/** A local address as its name alone, in lower case. Any other address stays whole. */
export function bareName(address) {
  const [name, node = session().node] = address.trim().toLowerCase().split("@");
  return node === session().node ? name : address;
}

/** The person who uses this browser: the one whose inbox it showed last, or else the node's first, if it has any. */
export function usualPerson() {
  const names = session().persons.map(({ name }) => name);
  return names.find((name) => name === storage.load("person")) ?? names[0];
}

/** Links by which each of the node's other persons takes the place of this one. `url` gives the link for a name. */
export function otherPersons(person, url) {
  return session().persons.map(({ name }) => name !== person && [" ", h("a", { href: url(name), key: name }, `I am ${name}`)]);
}

export const isPerson = (address) => session().persons.some((person) => person.name === bareName(address));
export const isUnread = (delivery) => delivery.local && delivery.status === "queued";

function tone(word) {
  return Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
}

export const tag = (word) => h(`span.tag.${tone(word)}`, word);
export const statusTag = (delivery) => tag(isUnread(delivery) ? "unread" : delivery.due_at && delivery.status === "queued" ? "later" : delivery.status);
export const urgency = ({ priority }) => ["high", "urgent"].includes(priority) && tag(priority);
export const dot = (word) => h(`span.dot.${tone(word)}`, { role: "img", "aria-label": word, title: word });

/** How long ago `when` was, which is Unix seconds or an ISO time. */
export function ago(when) {
  const date = new Date(typeof when === "number" ? when * 1000 : when);
  if (!when || Number.isNaN(+date)) return h("span.time", "never");
  const seconds = now() - date / 1000;
  const [unit, length] = UNITS.find((entry) => seconds >= entry[1]) ?? [];
  const words = unit ? `${Math.floor(seconds / length)} ${unit} ago` : "just now";
  return h("time.time", { datetime: date.toISOString(), title: date.toLocaleString() }, words);
}

/** A worker's last step on a delivery or a handoff, if it has one. The step is an agent's own words. */
export function lastStep({ activity, step, step_age_seconds: seconds }) {
  if (step === undefined) return null;
  const [unit, length] = UNITS.find((entry) => seconds >= entry[1]) ?? ["s", 1];
  return h("div.step", tag(activity ?? "waiting"), " ", step && [h("bdi", step), " · "], `for ${Math.floor(seconds / length)} ${unit}`);
}

export function route(message) {
  const marks = [message.guest && "guest", message.from_person && "person"].filter(Boolean);
  return h("span.route", h("bdi", message.from), marks.map((mark) => [" ", tag(mark)]), " → ", h("bdi", message.to));
}

/** The mark of mail that has files: a paper clip. */
export function clip() {
  const shape = h("path", { d: "M10.5 5v6a2.75 2.75 0 0 1-5.5 0V3.75a1.75 1.75 0 0 1 3.5 0V10.5a.75.75 0 0 1-1.5 0V5.5" });
  return h("svg.clip", { viewBox: "0 0 16 16", role: "img" }, h("title", "Has files"), shape);
}

export function empty(title, ...advice) {
  return h("div.empty", h("strong", title), advice.length > 0 && h("p", advice));
}

export function retryButton(id, about) {
  return h("button.small", { ...does("retry", id), "data-once": "", "aria-label": `Retry: ${about}` }, "Retry");
}

export function cancelButton(id) {
  return h("button.small", { ...does("cancelMail", id), "data-once": "", title: "Withdraw it, and tell a reader who has it to stop" }, "Cancel it");
}

/** What a delivery's status leaves unsaid: its worker, when it is due, and how a cancel stands. */
export function remarks({ status, holder, due_at: due, cancel }) {
  const said = [
    holder && [status === "acked" ? "finished by " : "held by ", h("bdi", holder)],
    due && ["due ", h("time", { datetime: due }, new Date(due).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }))],
    CANCELS[cancel],
  ];
  return said.filter(Boolean).map((each) => [" · ", each]);
}

/** Whether Retry could act on a delivery. */
export const canRetry = ({ status, cancel }) => UNDELIVERED.includes(status) && !cancel;

export function readButton(id, reader) {
  const title = `Acknowledge it for ${reader}, who will then not be handed it`;
  return h("button.small", { ...does("markRead", id, reader), "data-once": "", title, "aria-label": `Mark read for ${reader}` }, "Mark read");
}

/** A list of [name, value] pairs, without those that have no value. */
export function facts(pairs) {
  return h("dl.facts", pairs.map(([name, value]) => value && h("div", { key: name }, h("dt", name), h("dd", value))));
}
