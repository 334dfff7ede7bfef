// Every view has a URL: #/NAME or #/NAME/ID, and either may end in ?key=value. No server is sent the part after the #,
// so ids stay out of proxies' logs. Move between views with links to href(), or with go(); Back and reload then work.
//
// To add a view, export an object like this from a module of its own, and list it in views.js:
//
//   export const inbox = {
//     name: "inbox",
//     nav: (session) => ({ label: "Inbox", count: 3 }),   // optional; a false result leaves it out of the nav
//     panel: false,                                       // true opens it in the drawer, over the page that is shown
//     load: (place, signal) => call("inbox", { id: place.id }, signal),
//     draw(root, data, place) { show(root, ...); return "Its title"; },
//   };
//
// The router calls load() on arrival, on refresh() and once a second, and then draw() unless the reader has moved on.
// Set `still: true` to load only on arrival and on refresh(). `root` is the view's own element, with the class
// view-NAME. `place` is { name, id, query, fresh, state }: `fresh` is true at the first draw of this URL, and `state`
// is an object for the view's own use that lasts until the URL changes. If load() is refused, the reason is shown in
// place of the view. If no answer comes, the view stays as it is and the page says that it is not live.
//
// Also there for views: session() and call() in relay.js, buttons through does() and handle() in dom.js, toast.js and
// drafts.js. A view's styles go in a file of its own, linked in index.html. Its calls are actions: see ../calls.py.

import { $, h, show } from "./dom.js";
import { empty, number } from "./parts.js";
import { Refused, session } from "./relay.js";

// A refusal with one of these codes is no reason to take a view away.
const PASSING = ["cut_short", "spool_busy", "stopping"];

const views = new Map();
// The page fills the window. A panel, if there is one, lies over it.
const shown = { page: null, panel: null };

export function register(...added) {
  for (const view of added) views.set(view.name, view);
}

/** A view's URL. Keys of `query` that have no value are left out. */
export function href(name, id = null, query = {}) {
  const rest = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0)).toString();
  return `#/${name}${id == null ? "" : `/${encodeURIComponent(id)}`}${rest && `?${rest}`}`;
}

/** Goes to a URL from href(). With `replace`, Back does not return to the present one. */
export function go(url, { replace = false } = {}) {
  if (url !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", url);
  return arrive();
}

/** The place of the page, or of the panel over it if `layer` is "panel". */
export const current = (layer = "page") => shown[layer]?.place;

export const closePanel = () => go(shown.page.url);

/** Shows what the address bar names. */
export function arrive() {
  const first = href(views.has("inbox") && session().persons.length ? "inbox" : "overview");
  if (!views.has(parse(location.hash).name)) history.replaceState(null, "", first);
  const url = location.hash;
  const isPanel = views.get(parse(url).name).panel;
  // An entry of the history remembers the page under its panel, for Back and reload.
  const under = history.state?.under ?? shown.page?.url ?? first;
  if (isPanel) history.replaceState({ ...history.state, under }, "");
  const arrived = [mount("page", isPanel ? under : url), mount("panel", isPanel ? url : null)];
  if (isPanel && !$("drawer").open) $("drawer").showModal();
  if (!isPanel) $("drawer").close();
  drawFrame();
  // The next round of main.js reports a relay that does not answer.
  return Promise.allSettled(arrived.filter(Boolean).map(update));
}

/** Loads and draws what is shown again, as after a change. */
export function refresh() {
  return Promise.allSettled(Object.values(shown).filter(Boolean).map(update));
}

/** Brings what is shown up to date. It fails if the relay does not answer. */
export function tick() {
  drawFrame();
  const isDue = (each) => each && !each.loading && (!each.view.still || each.place.fresh);
  return Promise.all(Object.values(shown).filter(isDue).map(update));
}

function parse(url) {
  const [, name, id, query] = url.match(/^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  return { name, id: id ? decoded(id) : null, query: Object.fromEntries(new URLSearchParams(query)), fresh: true, state: {} };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Puts the view at `url` in a layer, and returns it unless it was there already. */
function mount(layer, url) {
  const old = shown[layer];
  if (old?.url === url) return null;
  old?.loading?.abort();
  if (!url) return (shown[layer] = null);
  const place = parse(url);
  const view = views.get(place.name);
  const stays = old?.view === view && old.place.id === place.id;
  const root = stays ? old.root : h(`div.view-${view.name}`, h("p.empty", "Loading…"));
  if (!stays) $(layer === "page" ? "page" : "drawer-body").replaceChildren(root);
  if (!stays && layer === "page") scrollTo(0, 0);
  return (shown[layer] = { url, view, place, root, title: stays ? old.title : "", loading: null });
}

async function update(mounted) {
  const { view, place, root } = mounted;
  mounted.loading?.abort();
  const { signal } = (mounted.loading = new AbortController());
  let data, refusal;
  try {
    data = await view.load?.(place, signal);
  } catch (error) {
    if (!signal.aborted && (!(error instanceof Refused) || PASSING.includes(error.code))) throw error;
    refusal = error;
  } finally {
    if (!signal.aborted) mounted.loading = null;
  }
  if (signal.aborted) return;
  try {
    if (refusal) show(root, empty(refusal.message));
    mounted.title = refusal ? "Not available" : view.draw(root, data, place);
  } catch (fault) {
    // Or a fault of the page's own would pass for a lost relay.
    reportError(fault);
  }
  place.fresh = false;
  drawFrame();
}

/** Draws what surrounds the views: the nav and the titles. */
function drawFrame() {
  const entries = [...views.values()].map((view) => ({ name: view.name, ...view.nav?.(session()) })).filter((each) => each.label);
  const link = ({ name, label, count }) =>
    h(
      "a",
      { href: href(name), key: name, "aria-current": name === shown.page.place.name && "page" },
      label,
      count > 0 && h("span.badge", { title: "Unread" }, number(count)),
    );
  const unread = entries.reduce((total, each) => total + (each.count ?? 0), 0);
  show($("nav"), entries.map(link));
  show($("node-name"), session().node);
  show($("drawer-title"), h("bdi", shown.panel?.title || "Loading…"));
  document.body.dataset.view = shown.page.place.name;
  // A title goes into the browser's history, so it holds no mail.
  document.title = `${unread ? `(${number(unread)}) ` : ""}${session().node} · agent-comm`;
}
