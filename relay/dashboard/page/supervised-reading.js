// Reading a node that this one supervises. A read costs both nodes a few writes, so its views are not loaded every second.

import { call, session } from "./relay.js";
import { current, refresh } from "./router.js";

const AGAIN_MS = 15_000;

let readAt = 0;
let underWay = 0;
let presence = "";

/** One view of a node. A node that is offline is asked only when the reader has just opened something of it. */
export async function readNode(node, view, given, { fresh }, signal) {
  underWay += 1;
  try {
    return await call("supervised", { node, view, ...given, probe: fresh }, signal);
  } finally {
    underWay -= 1;
    readAt = performance.now();
  }
}

setInterval(() => {
  const isShown = [current(), current("panel")].some((place) => place?.name.startsWith("nodes"));
  if (!session() || document.hidden || underWay) return;
  const before = presence;
  presence = JSON.stringify(session().supervised);
  if (isShown && ((before && presence !== before) || performance.now() - readAt > AGAIN_MS)) {
    readAt = performance.now();
    refresh();
  }
}, 1000);
