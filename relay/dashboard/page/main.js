// Signing in, asking the relay for news, and what each button does.

import { openComposer, startComposer } from "./composer.js";
import { $, show } from "./dom.js";
import { openDrawer, refreshDrawer, showsTransfer, turnFiles } from "./drawer.js";
import { drawQueues, drawTotals, drawTraffic } from "./figures.js";
import { drawAgents, drawConversations, drawFailed, drawTeam } from "./lists.js";
import { drawMap } from "./map.js";
import { Refused, call, explain, hasToken, signIn, signOut } from "./relay.js";
import { isSearching, startSearch } from "./search.js";

const ASK_EVERY_MS = 1000;
// A relay that hangs never refuses, so silence this long counts as lost.
const SILENCE_MS = 6000;
const TOAST_MS = 6000;

let view = null;
let version = null;
let range = null;
let heardAt = null;
let asking = false;
let nextAsk = null;
let toastEnd = null;

const ACTIONS = {
  signOut,
  open: (...what) => openDrawer(view, ...what),
  files: (...which) => turnFiles(view, ...which),
  compose: (draft) => view && openComposer(view, draft),
  range(name) {
    range = name;
    draw();
  },
  async retry(id) {
    toast(await call("retry", { id }).then(() => "It will be tried again.", explain));
    ask();
  },
};

function draw() {
  if (!view) return;
  $("loading").hidden = true;
  $("board").hidden = false;
  document.title = `${view.node.name} · agent-comm`;
  show($("node-name"), view.node.name);
  banner($("warning"), view.warning);
  for (const panel of [drawTotals, drawMap, drawQueues, drawFailed, drawTeam, drawAgents]) panel(view);
  drawTraffic(view, range);
  if (!isSearching()) drawConversations(view);
}

/** Asks the relay for the overview again and again, but not while the tab is hidden. */
async function ask() {
  if (asking || !hasToken()) return;
  clearTimeout(nextAsk);
  if (document.hidden) return setConnection("Paused");
  asking = true;
  const silence = setTimeout(() => setLost(new Error("silence")), SILENCE_MS);
  const answer = await call("overview", { version }).catch(setLost);
  clearTimeout(silence);
  asking = false;
  nextAsk = setTimeout(ask, ASK_EVERY_MS);
  if (!answer) return;
  view = answer.view ?? view;
  version = answer.version;
  heardAt = new Date();
  setConnection("Live");
  draw();
  // The version changes every few seconds even on a quiet node, as the plot moves on.
  if (answer.view || showsTransfer()) refreshDrawer(view);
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

function banner(element, text) {
  element.hidden = !text;
  show(element, text);
}

/** Shows a short notice, inside the topmost dialog if one is open, since that covers the page. */
function toast(text) {
  ($("drawer").open ? $("drawer") : document.body).append($("toast"));
  show($("toast"), text);
  clearTimeout(toastEnd);
  toastEnd = setTimeout(() => show($("toast")), TOAST_MS + 40 * text.length);
}

/** Takes a link's secret out of the address bar before anything else. */
async function enter(secret = location.hash.slice(1)) {
  history.replaceState(null, "", location.pathname);
  let problem = secret === "ended" && "Your token was revoked, or has lapsed.";
  if (secret && !problem) problem = await signIn(secret).catch(explain);
  show($("gate-error"), problem);
  $("gate").reset();
  $("gate").hidden = hasToken();
  $("app").hidden = !hasToken();
  ask();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-do]");
  if (target === $("drawer") || button?.dataset.do === "close") target.closest("dialog").close();
  else if (button) ACTIONS[button.dataset.do](...JSON.parse(button.dataset.with ?? "[]"));
});
document.addEventListener("visibilitychange", ask);
addEventListener("hashchange", () => enter());
addEventListener("resize", draw);
$("agent-filter").addEventListener("input", draw);
$("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(event.target.elements.token.value);
});
startSearch(draw);
startComposer((sent) => {
  toast(`Stored for ${sent.to}: ${sent.status}. ${sent.warning ?? ""}`);
  ask();
});
enter();
