// The numbers: totals, the traffic plot and the depth of each queue.

import { $, does, h, show } from "./dom.js";
import { empty, number, tag } from "./parts.js";
import { href } from "./router.js";

const WAYS = { in: "received", out: "sent", local: "local" };
const KINDS = { leased: "leased", waiting: "waiting", tasks: "for a worker", later: "for later", transit: "in transit", unread: "unacked there" };
const MAX_QUEUES = 50;

const sum = (counts) => counts.reduce((total, count) => total + count, 0);

export function drawTotals({ peers, agents, totals, node, held }) {
  const online = peers.filter((peer) => peer.online).length;
  const figure = (name, count, note, tone, link) => {
    const shown = h("b", number(count));
    const label = { href: link, "aria-label": `${name}: ${number(count)}` };
    return h(`div.${tone || "plain"}`, h("dt", name), h("dd", link ? h("a", label, shown) : shown, " ", h("span.note", note)));
  };
  show(
    $("totals"),
    figure("Peers online", online, `of ${number(peers.length)}`),
    figure("Agents active", agents.filter((agent) => agent.status === "active").length, `of ${number(agents.length)}`),
    figure("Waiting here", totals.waiting, "", null, href("queue")),
    figure("Leased", totals.leased),
    figure("In transit", totals.transit, node.hub && `+ ${number(held)} held`, totals.transit && "warn"),
    figure("Failed", totals.failed, "", totals.failed && "bad"),
  );
}

/** Shows the chosen plot, or else the shortest one that has any traffic. */
export function drawTraffic({ traffic }, chosen) {
  const total = (plot) => sum(Object.keys(WAYS).flatMap((way) => plot[way]));
  const plot = traffic.find((each) => each.name === chosen) ?? traffic.find(total) ?? traffic[0];
  const range = ({ name }) => h("button", { ...does("range", name), "aria-pressed": `${name === plot.name}` }, name);
  show($("ranges"), traffic.map(range));
  if (!total(plot)) return show($("plot"), empty(`No mail in the last ${plot.name}`));

  const top = roundedUp(Math.max(...plot.in.map((_, bar) => sum(Object.keys(WAYS).map((way) => plot[way][bar])))));
  const per = plot.seconds < 60 ? `${plot.seconds} s` : `${plot.seconds / 60} min`;
  const bars = plot.in.map((_, bar) => {
    const start = new Date((plot.start + bar * plot.seconds) * 1000).toLocaleTimeString();
    const title = `${start}: ${Object.keys(WAYS).map((way) => `${number(plot[way][bar])} ${WAYS[way]}`).join(", ")}`;
    const piece = (way) => plot[way][bar] > 0 && h(`span.fill.${way}`, { style: `height: ${(100 * plot[way][bar]) / top}%` });
    return h("div", { title }, Object.keys(WAYS).map(piece));
  });
  const key = (way) => h("span.key", h(`span.swatch.fill.${way}`), h("b", number(sum(plot[way]))), WAYS[way]);
  show(
    $("plot"),
    h(
      "div.plot",
      h("div.legend", Object.keys(WAYS).map(key)),
      h("div.scale", h("span", number(top)), h("span", number(top / 2)), h("span", "0")),
      h("div.bars", { role: "img", "aria-label": `${number(total(plot))} deliveries in the last ${plot.name}` }, bars),
      h("div.axis", h("span", `${plot.name} ago`), h("span", `per ${per}`), h("span", "now")),
    ),
  );
}

/** Rounds up to a round number whose half is whole, for the top of an axis. */
function roundedUp(count) {
  const power = 10 ** Math.floor(Math.log10(count));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= count && top % 2 === 0);
}

export function drawQueues({ queues }) {
  if (!queues.length) return show($("queues"), empty("Every queue is empty"));
  const kinds = (queue) => Object.keys(KINDS).filter((kind) => queue[kind]);
  const deepest = Math.max(10, ...queues.map((queue) => sum(kinds(queue).map((kind) => queue[kind]))));
  const row = (queue) =>
    h(
      "li",
      { key: `${queue.inbox} ${queue.name}` },
      h(
        "a.row.queue",
        { href: href("queue", queue.inbox ? queue.name : `@${queue.name}`) },
        h("span.line", h("span.cut", !queue.inbox && h("span.note", "to "), h("bdi", queue.name)), queue.urgent && tag("urgent")),
        h("span.note", kinds(queue).map((kind) => `${number(queue[kind])} ${KINDS[kind]}`).join(" · ")),
        h("span.meter", kinds(queue).map((kind) => h(`span.fill.${kind}`, { style: `width: ${(100 * queue[kind]) / deepest}%` }))),
      ),
    );
  const rest = queues.length > MAX_QUEUES && h("p.more", `These are the first ${MAX_QUEUES}.`);
  show($("queues"), h("ul", queues.slice(0, MAX_QUEUES).map(row)), rest);
}
