// Calls to the relay. The token lives in the browser's storage, and leaves it only in a header.

import * as storage from "./storage.js";

const TIMEOUT_MS = 30_000;

let latest = null;
let clockOffset = 0;

/** The relay answered, and said no, with one of its error codes. Any other error means that no answer came. */
export class Refused extends Error {
  constructor({ message, error }) {
    super(message);
    this.code = error;
  }
}

export const hasToken = () => Boolean(storage.load("token"));

/** The headers for a request that call() cannot make, such as an upload. */
export const authorization = (token = storage.load("token")) => ({ authorization: `Bearer ${token}` });

/** What holds on every view, as of the last second: { node, page, persons: [{ name, unread }], supervised: [{ name, online }] }. */
export const session = () => latest;

/** Seconds on the relay's clock, which the browser's may not match. */
export const now = () => Date.now() / 1000 + clockOffset;

export async function refreshSession() {
  latest = await call("session");
  clockOffset = latest.now - Date.now() / 1000;
}

/** As call(), for an action that leaves its result out while that is unchanged. The last one is kept in `store`. */
export async function readLatest(store, action, given = {}, signal = undefined) {
  const known = store.known;
  const { version, view } = await call(action, { ...given, version: known?.version }, signal);
  store.known = { version, view: view ?? known.view };
  return store.known.view;
}

/** Calls one of the actions that ../api.py lists, and gives its result. */
export async function call(action, given = {}, signal = undefined) {
  const token = storage.load("token");
  const [status, result] = await post(action, token, given, signal);
  // Another tab may have signed in anew meanwhile.
  if (status === 401 && token && token === storage.load("token")) forget("Your token was revoked, or has lapsed.");
  return checked(status, result);
}

export async function signIn(text) {
  // Whatever a link or token was pasted with, the relay is the one to judge it.
  const secret = text.match(/acdash_[0-9a-f]+/)?.[0] ?? "none";
  const earlier = storage.load("token");
  const { token } = checked(...(await post("sign-in", secret, {})));
  storage.save("token", token);
  // Or this browser would be listed twice. If the call fails, that list is where to revoke the earlier token.
  if (earlier && earlier !== token) await post("sign-out", earlier, {}).catch(() => {});
}

/** Drops the token and reloads, which is the one sure way to leave nothing on the page. The gate shows `reason`. */
export function forget(reason = null) {
  storage.save("token", null);
  history.replaceState({ reason }, "");
  location.reload();
}

export function explain(error) {
  return error instanceof Refused ? error.message : "The relay did not answer.";
}

async function post(action, token, given, wanted) {
  const headers = { ...authorization(token), "content-type": "application/json" };
  // Not AbortSignal.any(), which iOS lacks before 17.4
  const either = new AbortController();
  const timer = action === "search" ? null : setTimeout(() => either.abort(), TIMEOUT_MS);
  wanted?.addEventListener("abort", () => either.abort());
  try {
    const response = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(given), signal: either.signal });
    return [response.status, await response.json()];
  } finally {
    clearTimeout(timer);
  }
}

function checked(status, result) {
  if (status === 200) return result;
  throw result.error ? new Refused(result) : new Error(`HTTP ${status}`);
}
