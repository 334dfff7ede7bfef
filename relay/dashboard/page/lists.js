// The lists: conversations, failed mail, teamwork and agents.

import { $, does, h, show } from "./dom.js";
import { ago, clip, counted, dot, empty, firstFew, number, retryButton, route, tag, urgency } from "./parts.js";
import { href } from "./router.js";

const PRESENCE = ["active", "idle", "offline"];
const MAX_AGENTS = 100;
const FILTER_FROM = 12;

export function drawConversations(view) {
  const advice = ["Send some with New message, or ", h("code", "agent-comm send")];
  show($("mail"), view.conversations.length || view.older ? conversationList(view) : empty("No mail to show", advice));
}

/** Each conversation by its last message, or by the urgent one for which it is pinned to the top. */
export function conversationList({ conversations, older }, urlOf = (one) => href("conversation", one.conversation_id, { at: one.pinned && one.id })) {
  const state = ({ unread, question, status }) =>
    unread ? h("span.tag.busy", unread > 1 ? `${number(unread)} unread` : "unread") : tag(question === "withdrawn" ? question : status);
  const row = (one) =>
    h(
      "li",
      { key: one.conversation_id },
      h(
        one.unread ? "a.row.unread" : "a.row",
        { href: urlOf(one) },
        h(
          "span.line",
          h("bdi.title", one.subject || one.body || "(no text)"),
          one.has_files && clip(),
          one.count > 1 && h("span.count", { title: "Messages" }, number(one.count), one.more && "+"),
          one.question === "open" && h("span.tag.warn", "question"),
          urgency(one),
          ago(one.stored_at),
        ),
        h("span.line", h("span.cut", route(one), " ", one.subject && h("bdi.preview", one.body)), state(one)),
      ),
    );
  const more = older && h("a.button.small.paging", { href: href("conversations", null, { before: older }) }, "Older conversations");
  return [h("ul", conversations.map(row)), more];
}

export function drawFailed({ failed, totals }) {
  const row = (message) => {
    const about = message.subject || message.body || "(no text)";
    return h(
      "li.split",
      { key: message.delivery.id },
      h(
        "a.row",
        { href: href("conversation", message.conversation_id, { at: message.id }) },
        h("span.line", h("bdi.title", about), message.has_files && clip(), tag(message.delivery.status)),
        h("span.line", h("span.cut", route({ ...message, to: message.delivery.recipient_agent_id }))),
        message.delivery.last_error && h("span.line", h("bdi.cut.note", message.delivery.last_error)),
      ),
      retryButton(message.id, about),
    );
  };
  show($("failed-note"), totals.failed > failed.length && `newest ${failed.length} of ${number(totals.failed)}`);
  show($("failed"), failed.length ? h("ul", failed.map(row)) : empty("No failed mail"));
}

export function handoffRow(one, url = href("handoff", one.handoff_id)) {
  return h(
    "li",
    { key: one.handoff_id },
    h(
      "a.row",
      { href: url },
      h("span.line", h("bdi.title", one.objective), one.pending && tag("pending"), one.overdue && tag("overdue"), tag(one.ended ? "ended" : one.state)),
      h("span.line", h("span.cut", route({ from: one.creator, to: firstFew(one.offered_to) || one.owner || "nobody" }))),
    ),
  );
}

export function drawTeam({ spaces, handoffs }) {
  const space = (one) =>
    h(
      "a.chip",
      { href: href("space", one.space), key: one.space },
      h("bdi.name", one.space),
      one.ended ? tag("ended") : h("span.note", counted(one.members, "member")),
    );
  const isOver = (one) => Boolean(one.ended) || ["closed", "cancelled"].includes(one.state);
  show(
    $("team"),
    spaces.length > 0 && h("div.spaces", spaces.map(space)),
    handoffs.length > 0 && h("ul", [...handoffs].sort((a, b) => isOver(a) - isOver(b)).map((one) => handoffRow(one))),
    !spaces.length && !handoffs.length && empty("No teamwork yet", "Start with ", h("code", "agent-comm space create")),
  );
}

export function drawAgents({ agents }) {
  const filter = $("agent-filter");
  const wanted = filter.value.trim().toLowerCase();
  filter.hidden = agents.length < FILTER_FROM && !wanted;
  const words = ({ name, node, capabilities, status, activity, folder, repo, branch }) =>
    [`${name}@${node}`, capabilities, status, activity, folder, repo, branch].join(" ").toLowerCase();
  const found = agents.filter((agent) => words(agent).includes(wanted));
  const none = wanted
    ? empty("No agent matches")
    : empty("No agents yet", "Plug one in with ", h("code", "agent-comm install"));
  show($("agents"), found.length ? agentList(found) : none);
}

/** An agent's status `idle` has a warning's tone. A window's activity `idle` is only between turns, so it has none. */
function activityTag(activity) {
  return activity === "idle" ? h("span.tag.plain", activity) : tag(activity);
}

function place({ folder, repo, branch }) {
  const title = [folder, repo, branch].filter(Boolean).join("\n");
  const name = folder.split(/[\\/]/).filter(Boolean).slice(-2).join("/") || folder;
  return h("span.line", h("span.cut.note", { title }, h("bdi", name), branch && [" · ", h("bdi", branch)]));
}

export function agentList(agents) {
  const row = (agent) => {
    const address = `${agent.name}@${agent.node}`;
    return h(
      "li",
      { key: address },
      h(
        "button.row.agent",
        { ...does("compose", { to: address }), title: `Write to ${address}` },
        h(
          "span.line",
          dot(agent.status),
          h("span.title", h("bdi", agent.name, h("span.at", `@${agent.node}`))),
          agent.guest && tag("guest"),
          agent.activity && activityTag(agent.activity),
          agent.status === "active" ? h("span.time", "active") : ago(agent.last_seen),
        ),
        h("span.line", h("bdi.cut.note", agent.doing || agent.capabilities.join(", "))),
        agent.folder && place(agent),
      ),
    );
  };
  const sorted = [...agents].sort((a, b) => PRESENCE.indexOf(a.status) - PRESENCE.indexOf(b.status));
  const rest = agents.length - MAX_AGENTS;
  return [h("ul", sorted.slice(0, MAX_AGENTS).map(row)), rest > 0 && h("p.more", `And ${number(rest)} more.`)];
}
