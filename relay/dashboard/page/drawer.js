// One conversation, node, space or handoff in full. It stays live while it is open.

import { does, h, handle, show } from "./dom.js";
import { fileList, transfer } from "./files.js";
import { agentList } from "./lists.js";
import { loadOverview } from "./overview.js";
import { UNDELIVERED, ago, dot, empty, facts, retryButton, route, tag } from "./parts.js";
import { read, session } from "./relay.js";
import { current, href, refresh } from "./router.js";

function panel(name, parts, load = detail) {
  const draw = (root, data, place) => {
    const [title, ...body] = parts(data, place);
    show(root, body);
    if (place.fresh && name === "conversation") root.querySelector("article:last-of-type")?.scrollIntoView();
    return title;
  };
  return { name, panel: true, load, draw };
}

const detail = ({ name, id, query, state }, signal) => read("detail", { kind: name, id, until: query.at, ...state }, signal);

export const conversation = panel("conversation", conversationParts);
export const node = panel("node", nodeParts, loadOverview);
export const space = panel("space", spaceParts);
export const handoff = panel("handoff", handoffParts);

handle({
  /** Lists one message's files from the one at `first`. */
  files(id, first) {
    Object.assign((current("panel") ?? current()).state, { files_of: id, first_file: first });
    refresh();
  },
  /** Shows a long message uncut. */
  whole(id) {
    (current("panel") ?? current()).state.whole = id;
    refresh();
  },
});

function conversationParts({ messages, earlier, later }, { id }) {
  if (!messages.length) return ["Conversation", empty("A clean-up has removed this conversation’s text")];
  const title = messages.find((message) => message.subject)?.subject;
  const article = (message, index) =>
    h(
      "article.message",
      { key: message.id },
      h("div.line", route(message), message.priority !== "normal" && tag(message.priority), ago(message.stored_at)),
      message.subject && message.subject !== messages[index - 1]?.subject && h("h3", h("bdi", message.subject)),
      h("div.text", { dir: "auto" }, message.body),
      message.payload_type && h("pre", `${message.payload_type} ${message.payload_data ?? ""}`),
      message.cut && h("button.small", does("whole", message.id), "Show all of it"),
      message.files && fileList(message.id, message.files),
      h("ul.deliveries", message.deliveries.map(delivery)),
      message.recipients > message.deliveries.length && h("p.note", `${message.recipients} recipients in all`),
      h(
        "footer.line",
        h("code.cut", message.id),
        message.deliveries.some(({ status }) => UNDELIVERED.includes(status)) && retryButton(message.id, message.id),
        !message.notice && h("button.small", does("compose", replyTo(message)), "Reply"),
      ),
    );
  return [
    title ?? "Conversation",
    earlier && h("button.small.paging", { ...does("go", href("conversation", id, { at: earlier })), key: "earlier" }, "Earlier"),
    messages.map(article),
    later && h("button.small.paging", { ...does("go", href("conversation", id)), key: "latest" }, "Go to the latest"),
  ];
}

function delivery({ id, status, recipient_agent_id, attempt, max_attempts, last_error, transfer: progress }) {
  const notes = [attempt > 1 && `attempt ${attempt} of ${max_attempts}`, status !== "acked" && last_error];
  const about = [tag(status), " ", h("bdi", recipient_agent_id), notes.map((note) => note && [" · ", h("bdi", note)])];
  return h("li", { key: id }, about, progress && transfer(progress));
}

/** Mail from elsewhere is answered as its recipient, and mail to elsewhere is followed up as its sender. */
function replyTo(message) {
  const isHere = (address) => !address.includes("@") || address.endsWith(`@${session().node}`);
  const reader = message.deliveries.map((each) => each.recipient_agent_id).find(isHere);
  const to = message.to.startsWith("#") || !reader ? message.to : message.from;
  return { from: reader ?? message.from, to, reply_to: message.id };
}

function nodeParts(view, { id: name }) {
  const self = name === view.node.name;
  const peer = self ? view.node : view.peers.find((each) => each.name === name);
  if (!peer) return [name, empty("This node is no longer in the mesh")];
  const agents = view.agents.filter((agent) => agent.node === name);
  return [
    name,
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

function spaceParts({ space: name, members, invited, posts }) {
  const member = (one) =>
    h(
      "li",
      { key: one.address },
      h(
        "div.line",
        dot(one.presence),
        h("bdi.cut", one.address),
        [one.role === "owner" && "owner", one.guest && "guest"].map((word) => word && tag(word)),
        ago(one.last_active),
      ),
      h("div.text.note", [...one.seats.map((seat) => `seat ${seat}`), one.state, one.current_task].filter(Boolean).join(" · ")),
    );
  const post = (one) =>
    h(
      "article.message",
      { key: one.id },
      h("div.line", route(one), ago(one.timestamp)),
      one.subject && h("h3", h("bdi", one.subject)),
      h("div.text", { dir: "auto" }, one.body),
      one.files_in && h("button.small", does("go", href("conversation", one.files_in, { at: one.id })), "Show its files"),
    );
  const from = members.find((one) => one.address.endsWith(`@${session().node}`))?.agent_id;
  return [
    name,
    h("h3.part", "Members"),
    h("ul.members", members.map(member)),
    facts([["Invited", invited.join(", ")]]),
    h("h3.part.line", "Latest posts", h("button.small", does("compose", { from, to: name }), "Post")),
    posts.length ? posts.map(post) : empty("No posts yet"),
  ];
}

function handoffParts(one) {
  const { objective, ...baton } = one.baton;
  const field = ([name, value]) => [
    name[0].toUpperCase() + name.slice(1).replaceAll("_", " "),
    Array.isArray(value) ? h("ul.bullets", value.map((entry) => h("li", entry))) : value,
  ];
  const event = (each, isPending) =>
    h(
      "li",
      h("div.line", h("bdi", each.by), tag(each.move), h("bdi.cut", each.to?.join(", ")), isPending ? tag("pending") : ago(each.time)),
      each.note && h("div.text.note", { dir: "auto" }, each.note),
    );
  return [
    objective ?? "Handoff",
    facts([
      ["State", tag(one.state)],
      ["Ended", one.ended],
      ["Owner", one.owner],
      ["Offered to", one.offered_to.join(", ")],
      ["Creator", one.creator],
      ["Objective", objective],
      ...Object.entries(baton).map(field),
      ["Proof", one.proof],
      ["Id", h("code", one.handoff_id)],
    ]),
    h("h3.part", "History"),
    h("ul.members", one.events.map((each) => event(each, false)), one.pending.map((each) => event(each, true))),
  ];
}
