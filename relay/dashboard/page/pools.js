// Pools: #/pools has this node's, and #/pools/work@hub one on any node. Each lists its tasks by worker.

import { h, show } from "./dom.js";
import { empty, number, tag } from "./parts.js";
import { call, session } from "./relay.js";
import { href } from "./router.js";

const STATES = ["waiting", "delayed", "running", "finished", "failed"];
const COLUMNS = ["Worker", "Running", "Finished", "Returned"];

export const pools = {
  name: "pools",
  nav: () => ({ label: "Pools" }),
  load: ({ id }, signal) => call("pools", { id }, signal),
  draw(root, { node, pools: found, elsewhere }) {
    const none = empty(`No pool on ${node} has tasks`, "Mail to ", h("code", "pool:CAPABILITY"), " goes to the next free agent that has it.");
    const link = (address) => h("a.chip", { href: href("pools", address), key: address }, h("bdi.name", address));
    show(
      root,
      found.length ? found.map((pool) => card(pool, node === session().node)) : h("section.card", none),
      elsewhere.length > 0 && h("section.card", h("header", h("h2", "Tasks on other nodes")), h("div.spaces", elsewhere.map(link))),
    );
    return "Pools";
  },
};

function card(pool, isHere) {
  const isStuck = pool.waiting > 0 && !pool.available;
  const tones = { waiting: isStuck && "warn", failed: pool.failed && "bad" };
  const figure = (state) => h(`div.${tones[state] || "plain"}`, h("dt", state), h("dd", h("b", number(pool[state]))));
  const hasTasks = isHere && pool.waiting + pool.delayed + pool.running > 0;
  const rest = pool.worker_count - pool.workers.length;
  return h(
    "section.card.pool",
    { key: pool.pool },
    h("header", h("h2", h("bdi", pool.pool)), hasTasks && h("a", { href: href("queue", pool.pool.split("@")[0]) }, "Its tasks")),
    h("dl.totals", STATES.map(figure)),
    isStuck && h("p.banner.warn", "Tasks wait, and no worker is available."),
    pool.workers.length > 0
      ? h("table", h("thead", h("tr", COLUMNS.map((name) => h("th", { scope: "col" }, name)))), h("tbody", pool.workers.map(worker)))
      : empty("No agent has this capability"),
    rest > 0 && h("p.more", `And ${number(rest)} more.`),
  );
}

function worker({ address, slots, running, finished, returned, obstacle, refuses }) {
  const why = obstacle ?? (refuses.length > 0 && `It refuses the tasks of ${refuses.join(", ")}.`);
  const state = obstacle ? h("span.tag.warn", "gets none") : tag(running ? "working" : "ready");
  return h(
    "tr",
    { key: address },
    h("th", { scope: "row" }, h("bdi", address), " ", state, why && h("div.note", h("bdi", why))),
    h("td", `${number(running)} of ${number(slots)}`),
    h("td", number(finished)),
    h("td", number(returned)),
  );
}
