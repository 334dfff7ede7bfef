// Starts the page, and asks the relay for news once a second.

import { restoreComposer } from "./composer.js";
import { $, banner, handle, show } from "./dom.js";
import { enter, isSignInLink, startGate } from "./gate.js";
import { Refused, hasToken, refreshSession, session } from "./relay.js";
import { arrive, closePanel, go, register, tick } from "./router.js";
import { VIEWS } from "./views.js";

const ASK_EVERY_MS = 1000;
// A relay that hangs never refuses, so silence this long counts as lost.
const SILENCE_MS = 6000;

let heardAt = null;
let asking = false;
let nextAsk = null;
// Why the views could not be loaded in the last round
let viewFault = null;

/** Asks again and again, but not while the tab is hidden. */
async function ask() {
  if (asking || !hasToken()) return;
  clearTimeout(nextAsk);
  if (document.hidden) return setConnection("Paused");
  asking = true;
  const silence = setTimeout(() => setLost(new Error("silence")), SILENCE_MS);
  const isHeard = await refreshSession().then(() => true, setLost);
  clearTimeout(silence);
  asking = false;
  nextAsk = setTimeout(ask, ASK_EVERY_MS);
  if (!isHeard || reloadIfOutdated()) return;
  if (!heardAt) showPlace();
  if (!viewFault) setLive();
  // Not awaited, since a slow view is no sign of a lost relay.
  tick().then(() => (viewFault = null), (error) => setLost((viewFault = error)));
}

/** Reloads a page that was open through an upgrade. It tries once, since a proxy may keep serving the old one. */
function reloadIfOutdated() {
  const { page } = session();
  if (import.meta.url.includes(`/${page}/`) || history.state?.reloadedFor === page) return false;
  history.replaceState({ ...history.state, reloadedFor: page }, "");
  location.reload();
  return true;
}

function setLive() {
  heardAt = new Date();
  setConnection("Live");
}

function setLost(error) {
  const age = heardAt ? ` What you see is from ${heardAt.toLocaleTimeString()}.` : "";
  const cause = error instanceof Refused ? error.message : "The relay is not answering.";
  setConnection("Not live", `${cause}${age} This page keeps trying.`);
}

function setConnection(state, trouble = "") {
  show($("connection"), state);
  document.body.dataset.connection = state;
  for (const id of ["lost", "drawer-note"]) banner($(id), trouble);
}

function showPlace() {
  arrive();
  restoreComposer();
}

function follow() {
  if (!hasToken()) return;
  if (session()) showPlace();
  ask();
}

register(...VIEWS);
handle({ closePanel, go });
$("drawer").addEventListener("click", ({ target }) => target === $("drawer") && closePanel());
$("drawer").addEventListener("cancel", closePanel);
document.addEventListener("visibilitychange", ask);
addEventListener("popstate", () => (isSignInLink() || !hasToken() ? enter().then(follow) : follow()));
startGate(follow);
enter().then(follow);
