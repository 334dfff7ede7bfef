// The overview: the mesh, its traffic and its mail on one screen.

import { $, banner, handle } from "./dom.js";
import { drawQueues, drawTotals, drawTraffic } from "./figures.js";
import { drawAgents, drawConversations, drawFailed, drawTeam } from "./lists.js";
import { drawMap } from "./map.js";
import { call, explain, readLatest } from "./relay.js";
import { refresh } from "./router.js";
import { toast } from "./toast.js";

const store = {};
// A second press would be refused, and would report a retry that worked as an error.
const retrying = new Set();
let range = null;

export const loadOverview = () => readLatest(store, "overview");

export const overview = {
  name: "overview",
  nav: () => ({ label: "Overview" }),
  load: loadOverview,
  draw(root, view) {
    if (!$("board")) {
      root.replaceChildren($("overview").content.cloneNode(true));
      $("agent-filter").addEventListener("input", redraw);
    }
    drawBoard(view);
  },
};

function drawBoard(view) {
  banner($("warning"), view.warning);
  for (const panel of [drawTotals, drawMap, drawQueues, drawConversations, drawFailed, drawTeam, drawAgents]) panel(view);
  drawTraffic(view, range);
}

function redraw() {
  if ($("board")) drawBoard(store.known.view);
}

addEventListener("resize", redraw);
handle({
  range(name) {
    range = name;
    redraw();
  },
  async retry(id) {
    if (retrying.has(id)) return;
    retrying.add(id);
    toast(await call("retry", { id }).then(() => "Retried: it is on its way again.", explain));
    await refresh();
    retrying.delete(id);
  },
  async cancelMail(id) {
    toast(await call("cancel", { id }).then(({ detail }) => detail, explain));
    refresh();
  },
  async markRead(id, reader) {
    const said = ({ marked }) => (marked ? `Marked as read for ${reader}.` : `It no longer waits for ${reader}.`);
    toast(await call("mark-read", { id, reader }).then(said, explain));
    refresh();
  },
});
