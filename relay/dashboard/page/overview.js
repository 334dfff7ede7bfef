// The overview: the mesh, its traffic and its mail on one screen.

import "./composer.js";
import { $, banner, handle } from "./dom.js";
import { drawQueues, drawTotals, drawTraffic } from "./figures.js";
import { drawAgents, drawConversations, drawFailed, drawTeam } from "./lists.js";
import { drawMap } from "./map.js";
import { call, explain, read } from "./relay.js";
import { refresh } from "./router.js";
import { toast } from "./toast.js";

let known = { version: null, view: null };
let range = null;

/** The node's overview. The relay sends it only if it has changed. */
export async function loadOverview() {
  const before = known;
  const { version, view } = await read("overview", { version: before.version });
  known = { version, view: view ?? before.view };
  return known.view;
}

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
  if ($("board")) drawBoard(known.view);
}

addEventListener("resize", redraw);
handle({
  range(name) {
    range = name;
    redraw();
  },
  async retry(id) {
    toast(await call("retry", { id }).then(() => "It will be tried again.", explain));
    refresh();
  },
});
