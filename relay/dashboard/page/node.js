// One node of the mesh, and its agents.

import { h, show } from "./dom.js";
import { agentList } from "./lists.js";
import { loadOverview } from "./overview.js";
import { ago, empty, facts, tag } from "./parts.js";

export const node = {
  name: "node",
  panel: true,
  load: loadOverview,
  draw(root, view, { id: name }) {
    const peer = [view.node, ...view.peers].find((each) => each.name === name);
    show(root, peer ? parts(view, peer) : empty("No node of this name is in the mesh"));
    return name ?? "Node";
  },
};

function parts(view, peer) {
  const self = peer === view.node;
  const agents = view.agents.filter((agent) => agent.node === peer.name);
  return [
    facts([
      ["State", self ? "This node" : tag(peer.online ? "online" : "offline")],
      ["Route", !self && peer.online && (peer.via ? `Through ${peer.via}` : "Direct")],
      ["Last error", peer.last_error],
      ["Last heard", !self && ago(peer.last_heard)],
      ["Role", [peer.role, peer.hub && "hub"].filter(Boolean).join(", ")],
      ["URL", peer.url],
      ["Id", h("code", peer.id)],
    ]),
    h("h3.part", "Agents"),
    agents.length ? agentList(agents) : empty("No agents"),
  ];
}
