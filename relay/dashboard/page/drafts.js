// Unsent text. A draft outlasts closing, a reload and a restart, and goes when it is sent or its writer signs out.
//
// A draft is an object of JSON values, with all that sending it needs, such as `reply_to`. Its name says where it is
// written: "reply MESSAGE_ID", for example.

import { Refused, call, explain } from "./relay.js";
import * as storage from "./storage.js";
import { toast } from "./toast.js";

const MAX_DRAFTS = 100;

/** Each draft as { name, fields, attempt }, the last written first. */
const stored = () => storage.load("drafts") ?? [];
const entry = (name) => stored().find((each) => each.name === name);

export const loadDraft = (name) => entry(name)?.fields ?? null;
export const listDrafts = () => stored().map(({ name, fields }) => ({ name, fields }));
export const saveDraft = (name, fields) => keep({ ...entry(name), name, fields });
export const dropDraft = (name) => storage.save("drafts", stored().filter((each) => each.name !== name));
export const dropAllDrafts = () => storage.save("drafts", null);

/** Calls `changed` with the name of each draft that another tab has written, sent or discarded. */
export function watchDrafts(changed) {
  storage.watch("drafts", (earlier) => {
    const [before, after] = [earlier ?? [], stored()].map((all) => new Map(all.map(({ name, fields }) => [name, JSON.stringify(fields)])));
    for (const name of new Set([...before.keys(), ...after.keys()])) if (before.get(name) !== after.get(name)) changed(name);
  });
}

/**
 * Calls `action` with the fields and an idempotency_key, and drops the draft once the relay has taken it.
 * The same fields go under the same key, so a second click, or a try after a lost answer or a reload, sends them once.
 */
export async function sendDraft(name, action, fields) {
  // Permission to register the sender is no part of the message.
  const text = JSON.stringify({ ...fields, create: undefined });
  const earlier = entry(name);
  const attempt = earlier?.attempt?.text === text ? earlier.attempt : { text, key: newKey() };
  keep({ name, fields: earlier?.fields ?? fields, attempt });
  const result = await call(action, { ...fields, idempotency_key: attempt.key });
  dropDraft(name);
  return result;
}

/** Why sendDraft() failed, and whether it is safe to try again. */
export function explainUnsent(error) {
  const doubt = " It may or may not be stored. Sending it again unchanged is safe.";
  return explain(error) + (error instanceof Refused ? "" : doubt);
}

function keep(draft) {
  const all = [draft, ...stored().filter((each) => each.name !== draft.name)];
  if (all.length > MAX_DRAFTS) toast(`Only ${MAX_DRAFTS} drafts are kept, so the oldest was dropped.`);
  if (!storage.save("drafts", all.slice(0, MAX_DRAFTS))) toast("The browser will not store this draft. A reload loses it.");
}

// The relay knows the page's own mail by this prefix. A page on plain HTTP has no crypto.randomUUID().
export const newKey = () => `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
