// The mesh as this node sees it: a ring while the names fit, and groups by route when they do not.

import { $, does, h, show } from "./dom.js";
import { counted, dot, number } from "./parts.js";
import { href } from "./router.js";

const CARD = { width: 124, narrow: 104, height: 50, gap: 8 };
const MAX_IN_RING = 16;
const MAX_UNFOLDED = 24;
const MAX_DOTS = 6;

export function drawMap(view) {
  const box = $("map");
  const nodes = nodesOf(view);
  const width = box.clientWidth;
  const cardWidth = width < 480 ? CARD.narrow : CARD.width;
  const fits = place(nodes, width, box.clientHeight, cardWidth);
  show(box, fits ? ring(nodes, cardWidth) : groups(nodes));
  const key = (kind, words) => h("span.key", h(`span.stroke.${kind}`), words);
  const kinds = new Set(nodes.slice(1).map(linkOf));
  const words = { direct: "direct", via: "through a hub", down: "offline" };
  const legend = Object.keys(words).map((kind) => kinds.has(kind) && key(kind, words[kind]));
  show($("map-note"), fits ? legend : counted(view.peers.length + 1, "node"));
}

/** Orders the nodes: this one first, and each hub followed by the nodes that are reached through it. */
function nodesOf(view) {
  const named = new Set(view.peers.map((peer) => peer.name));
  const brokers = [...new Set(view.peers.map((peer) => peer.via))].filter((via) => via && !named.has(via));
  const others = [...view.peers, ...brokers.map((name) => ({ name, online: true, broker: true }))];
  const order = (node) => (node.online && node.via ? `${node.via} ${node.name}` : node.name);
  others.sort((a, b) => order(a).localeCompare(order(b), "en", { numeric: true }));
  const transit = new Map(view.queues.filter((queue) => !queue.inbox).map((queue) => [queue.name, queue.transit]));
  return [{ ...view.node, self: true, online: true }, ...others].map((node) => ({
    ...node,
    agents: view.agents.filter((agent) => agent.node === node.name),
    transit: transit.get(node.name),
  }));
}

function linkOf(node) {
  return !node.online ? "down" : node.via ? "via" : "direct";
}

/** Gives each node an x and a y on an ellipse that fills the box, and tells whether no two cards touch. */
function place(nodes, width, height, cardWidth) {
  const others = nodes.length - 1;
  const room = { x: Math.min(width - cardWidth - 36, 150 + 110 * others), y: Math.min(height - CARD.height - 36, 320) };
  const apart = (a, b) => Math.abs(a.x - b.x) >= cardWidth + CARD.gap || Math.abs(a.y - b.y) >= CARD.height + CARD.gap;
  const fits = (turn) => {
    const angles = nodes.slice(1).map((_, index) => (2 * Math.PI * (index + turn)) / others);
    const xs = spread([0, ...angles.map(Math.cos)], room.x, width / 2);
    const ys = spread([0, ...angles.map(Math.sin)], room.y, height / 2 - 4);
    nodes.forEach((node, index) => Object.assign(node, { x: xs[index], y: ys[index] }));
    return nodes.every((a, index) => nodes.slice(0, index).every((b) => apart(a, b)));
  };
  return others <= MAX_IN_RING && (others > 3 ? [0.5, 0, 0.25] : [0, 0.25, 0.5]).some(fits);
}

function spread(values, length, middle) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const scale = most - least > 0.01 ? length / (most - least) : 0;
  return values.map((value) => Math.round(middle + (value - (least + most) / 2) * scale));
}

function ring(nodes, cardWidth) {
  const [self, ...others] = nodes;
  const links = others.map((node) => {
    const from = (node.online && others.find((hub) => hub.name === node.via)) || self;
    return h(`line.stroke.${linkOf(node)}`, { x1: from.x, y1: from.y, x2: node.x, y2: node.y });
  });
  const alone = h("p.alone", "No other nodes yet. To add one: ", h("code", "agent-comm invite"));
  const cards = nodes.map((node) => card(node, `left: ${node.x}px; top: ${node.y}px; width: ${cardWidth}px`));
  return h("div.ring", { key: "ring" }, h("svg", { "aria-hidden": true }, links), cards, !others.length && alone);
}

function card(node, style) {
  const role = node.self ? "here" : !node.online ? "offline" : node.hub ? "hub" : node.role === "guest" && "guest";
  const dots = node.agents.slice(0, role ? MAX_DOTS / 2 : MAX_DOTS).map((agent) => dot(agent.status));
  const more = node.agents.length - dots.length;
  return h(
    `button.node.${node.self ? "self" : linkOf(node)}`,
    { ...opening(node), style },
    h("bdi.name", node.name),
    h("span.under", dots, more > 0 && h("span", `+${more}`), role || (!dots.length && !node.broker && "no agents")),
    node.transit && h("span.badge", number(node.transit)),
  );
}

function opening(node) {
  const state = node.self ? "this node" : !node.online ? "offline" : node.via ? `online through ${node.via}` : "online";
  const label = `${node.name}, ${state}${node.transit ? `, ${number(node.transit)} in transit` : ""}`;
  return { ...does("go", href("node", node.name)), key: node.name, "aria-label": label, title: label, disabled: node.broker };
}

/** Groups the nodes, with those that need attention first. A large group is folded into a square for each node. */
function groups([self, ...others]) {
  const byRoute = new Map([["Offline or not heard from", []], ["Direct", []]]);
  for (const node of others.filter((other) => !other.broker)) {
    const title = !node.online ? "Offline or not heard from" : node.via ? `Through ${node.via}` : "Direct";
    byRoute.set(title, [...(byRoute.get(title) ?? []), node]);
  }
  const chip = (node) =>
    h(
      `button.chip.${node.self ? "self" : linkOf(node)}`,
      opening(node),
      dot(node.online ? "online" : "offline"),
      h("bdi.name", node.name),
      node.transit && h("span.badge", number(node.transit)),
    );
  const branch = ([title, members]) =>
    members.length > 0 &&
    h(
      `details.branch.${linkOf(members[0])}`,
      { key: title, open: (members[0].online ? others.length : members.length) <= MAX_UNFOLDED },
      h(
        "summary",
        h("h3", title, " ", h("span.note", number(members.length))),
        h("span.crowd", { "aria-hidden": true }, members.map((node) => h("span", { title: node.name }))),
      ),
      h("div.chips", members.sort((a, b) => (b.transit ?? 0) - (a.transit ?? 0)).map(chip)),
    );
  return h("div.groups", { key: "groups" }, chip(self), [...byRoute].map(branch));
}
