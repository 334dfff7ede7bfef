// Calls to the relay. The token lives in this tab's session storage, and leaves it only in a header.

// The key has the path in it, since several relays may share one origin behind a proxy.
const KEY = `agent-comm ${location.pathname}`;
const TIMEOUT_MS = 30_000;

let token = stored(() => sessionStorage.getItem(KEY));
let clockOffset = 0;

/** The relay answered, and said no. Any other error means that no answer came. */
export class Refused extends Error {}

export const hasToken = () => Boolean(token);

/** Seconds on the relay's clock, which the browser's may not match. */
export const now = () => Date.now() / 1000 + clockOffset;

export async function call(action, given = {}, signal = AbortSignal.timeout(TIMEOUT_MS)) {
  const [status, result] = await post(action, token, given, signal);
  if (status === 401) forget("#ended");
  if (result.now) clockOffset = result.now - Date.now() / 1000;
  return checked(status, result);
}

export async function signIn(text) {
  // Whatever a link or token was pasted with, the relay is the one to judge it.
  const secret = text.match(/acdash_[0-9a-f]+/)?.[0] ?? "none";
  ({ token } = checked(...(await post("sign-in", secret, {}, AbortSignal.timeout(TIMEOUT_MS)))));
  stored(() => sessionStorage.setItem(KEY, token));
}

export async function signOut() {
  await call("sign-out").catch(() => {});
  forget("");
}

export function explain(error) {
  return error instanceof Refused ? error.message : "The relay did not answer.";
}

async function post(action, bearer, given, signal) {
  const headers = { authorization: `Bearer ${bearer}`, "content-type": "application/json" };
  const response = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(given), signal });
  return [response.status, await response.json()];
}

function checked(status, result) {
  if (status === 200) return result;
  throw result.error ? new Refused(result.message) : new Error(`HTTP ${status}`);
}

/** Signs out and reloads, which is the one sure way to leave nothing on the page. */
function forget(fragment) {
  stored(() => sessionStorage.removeItem(KEY));
  history.replaceState(null, "", location.pathname + fragment);
  location.reload();
}

/** Uses session storage, which a browser may forbid. The token then lasts until a reload. */
function stored(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
