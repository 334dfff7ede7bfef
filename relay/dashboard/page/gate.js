// Signing in and out. All the tabs of a browser do both together.

import { $, banner, handle, show } from "./dom.js";
import { dropAllDrafts } from "./drafts.js";
import { call, explain, forget, hasToken, signIn } from "./relay.js";
import * as storage from "./storage.js";

// A sign-in link mostly opens in a new tab. It leads to the view that was asked for at the gate this recently.
const WANTED_MS = 600_000;

export const isSignInLink = () => location.hash.startsWith("#acdash_");

/** Signs in with the link in the address bar, if there is one, and shows either the page or the gate. */
export async function enter(pasted = null) {
  const secret = pasted ?? (isSignInLink() ? takeSecret() : null);
  const problem = secret ? await signIn(secret).catch(explain) : history.state?.reason;
  if (hasToken()) storage.save("wanted", null);
  else if (location.hash) storage.save("wanted", { url: location.hash, at: Date.now() });
  show($("gate-error"), !hasToken() && problem);
  $("gate").reset();
  $("gate").hidden = hasToken();
  $("app").hidden = !hasToken();
}

/** Takes a link's secret out of the address bar, and puts the view that was wanted in its place. */
function takeSecret() {
  const secret = location.hash;
  const wanted = storage.load("wanted");
  history.replaceState(null, "", location.pathname + (Date.now() - wanted?.at < WANTED_MS ? wanted.url : ""));
  return secret;
}

export function startGate(onEntered) {
  $("gate").addEventListener("submit", (event) => {
    event.preventDefault();
    enter(event.target.elements.token.value).then(onEntered);
  });
  storage.watch("token", () => (hasToken() ? enter().then(onEntered) : location.reload()));
}

handle({
  async signOut() {
    banner($("still-in"), null);
    try {
      await call("sign-out");
    } catch (error) {
      if (hasToken()) banner($("still-in"), `${explain(error)} You are not signed out: this browser’s token still works.`);
      return;
    }
    dropAllDrafts();
    history.replaceState(null, "", location.pathname);
    forget();
  },
});
