// The box to send a message from. Each thread and each addressee has a draft of its own, which closing the box keeps.

import { $, does, h, handle, show } from "./dom.js";
import { dropDraft, explainUnsent, listDrafts, loadDraft, saveDraft, sendDraft, watchDrafts } from "./drafts.js";
import { bareName, isPerson, usualPerson } from "./parts.js";
import { call } from "./relay.js";
import { refresh } from "./router.js";
import * as storage from "./storage.js";
import { toast } from "./toast.js";

const OPERATOR = "operator";
const MARK = "composer";
const FIELDS = ["to", "subject", "body", "priority"];

const form = $("draft");
const fields = form.elements;
// The open draft's name, the thread that it joins, and the From that it opened with
let open = null;

/** From for a new message: the name that was last typed there for one, or else the person's. */
const usualSender = () => storage.load("sender") ?? usualPerson() ?? OPERATOR;

/** Whether a local name is the reader's own, and not an agent's that they may only stand in for. */
export const isOwnName = (address) => isPerson(address) || [OPERATOR, bareName(usualSender())].includes(bareName(address));

const draftName = ({ reply_to, conversation_id, to }) => `${MARK} ${reply_to ?? conversation_id ?? to ?? ""}`;
const values = () => ({ ...Object.fromEntries(new FormData(form)), ...open.thread });

export function replyButton(reply) {
  return h("button.small", { ...does("compose", reply), key: "reply" }, loadDraft(draftName(reply)) ? "Reply (draft)" : "Reply");
}

/** Opens the box. A draft under the same name wins over what is given, but a `choice` among `choices` goes on top of it. */
function compose(given = {}, name = draftName(given)) {
  const saved = loadDraft(name);
  const { reply_to, conversation_id, ...draft } = { ...given, ...saved };
  form.reset();
  for (const field of FIELDS) fields[field].value = draft[field] ?? fields[field].value;
  if (given.choice) {
    const [first, ...rest] = fields.body.value.split("\n");
    fields.body.value = [given.choice, ...(given.choices.includes(first) ? [] : [first]), ...rest].join("\n").trim();
  }
  fields.from.value = draft.from ?? usualSender();
  open = { name, thread: { reply_to, conversation_id }, lentFrom: given.from ?? (saved?.lent ? draft.from : null) };
  history.replaceState({ ...history.state, composer: { given: { ...given, choice: undefined }, name } }, "");
  show($("composer-title"), reply_to || conversation_id ? "Reply" : "New message");
  show($("drafts"), listDrafts().filter((each) => each.name.startsWith(MARK) && each.name !== name).map(draftRow));
  if (given.choice) keep();
  describe();
  if (!$("composer").open) $("composer").showModal();
  (fields.to.value ? fields.body : fields.to).focus();
  suggest().catch(() => {});
}

/** Opens or closes the box as this entry of the history had it, after a reload or Back. */
export function restoreComposer() {
  const { given, name } = history.state?.composer ?? {};
  if (name) compose(given, name);
  else $("composer").close();
}

function close() {
  history.replaceState({ ...history.state, composer: null }, "");
  $("composer").close();
  refresh();
}

function draftRow({ name, fields: { to, subject, body, reply_to, conversation_id } }) {
  const kind = reply_to || conversation_id ? "Draft reply to " : "Draft to ";
  return h("li", { key: name }, h("button.quiet.small.cut", does("compose", {}, name), kind, h("bdi", to || "nobody"), ": ", h("bdi", subject || body)));
}

async function suggest() {
  const { view } = await call("overview");
  const own = view.agents.filter((agent) => agent.node === view.node.name).map((agent) => agent.name);
  const addresses = [...view.spaces.map((one) => one.space), ...view.agents.map((one) => `${one.name}@${one.node}`)];
  show($("senders"), own.map((value) => h("option", { value })));
  show($("recipients"), addresses.map((value) => h("option", { value })));
}

/** Says what the choice of From means, and clears the last error. */
function describe() {
  const from = fields.from.value.trim();
  const asAgent = from && !isOwnName(from) && ["You are writing in the name of the agent ", h("bdi", from), "."];
  if (asAgent && open.thread.reply_to) asAgent.push(" If the message still waits for it, this reply marks it read.");
  show($("draft-note"), isPerson(from) ? "It will be marked as written by a person." : asAgent);
  show($("draft-error"));
}

function keep() {
  if (fields.body.value || fields.subject.value) saveDraft(open.name, { ...values(), lent: Boolean(open.lentFrom) });
  else dropDraft(open.name);
}

async function send(create = false) {
  const [sending, draft] = [open, values()];
  if (sending.busy) return;
  sending.busy = true;
  keep();
  show($("draft-error"));
  try {
    const sent = await sendDraft(sending.name, "send", create ? { ...draft, create } : draft);
    // A name that came with a reply or a post is only lent for it.
    if (!sending.lentFrom && draft.from !== usualSender()) storage.save("sender", draft.from.trim());
    if (open === sending) close();
    toast(`Stored for ${sent.to}: ${sent.status}. ${sent.warning ?? ""}`);
  } catch (error) {
    const anyway = h("button.small", does("sendAsNew"), "Create the agent ", h("bdi", draft.from), " and send");
    if (open === sending && $("composer").open) show($("draft-error"), explainUnsent(error), error.code === "unknown_sender" && anyway);
    else toast(`Your draft is kept. ${explainUnsent(error)}`);
  } finally {
    sending.busy = false;
  }
}

form.addEventListener("input", () => {
  keep();
  describe();
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
watchDrafts((name) => {
  if (name !== open?.name || !$("composer").open) return;
  const saved = loadDraft(name);
  if (!saved) return close();
  for (const field of ["from", ...FIELDS]) fields[field].value = saved[field];
  describe();
});
$("composer").addEventListener("cancel", close);
handle({
  compose,
  closeComposer: close,
  sendAsNew: () => send(true),
  discard() {
    dropDraft(open.name);
    close();
  },
});
