// The box to send a message from. Closing it keeps the draft.

import { $, h, show } from "./dom.js";
import { Refused, call, explain } from "./relay.js";

const form = $("draft");
const fields = form.elements;
let replyTo = null;
let attempt = { text: null, key: null };

export function openComposer(view, { from, to, reply_to } = {}) {
  const own = view.agents.filter((agent) => agent.node === view.node.name).map((agent) => agent.name);
  const addresses = [...view.spaces.map((one) => one.space), ...view.agents.map((one) => `${one.name}@${one.node}`)];
  show($("senders"), own.map((value) => h("option", { value })));
  show($("recipients"), addresses.map((value) => h("option", { value })));
  fields.from.value = from ?? (fields.from.value || "operator");
  fields.to.value = to ?? fields.to.value;
  replyTo = reply_to;
  show($("composer-title"), replyTo ? "Reply" : "New message");
  show($("draft-error"));
  $("composer").showModal();
  (fields.to.value ? fields.body : fields.to).focus();
}

export function startComposer(onSent) {
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const draft = { ...Object.fromEntries(new FormData(form)), reply_to: replyTo };
    // The same draft goes under the same key, so a second click, or a try after a lost answer, sends it once.
    if (attempt.text !== JSON.stringify(draft)) {
      attempt = { text: JSON.stringify(draft), key: `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}` };
    }
    show($("draft-error"));
    try {
      const sent = await call("send", { ...draft, idempotency_key: attempt.key });
      attempt = { text: null, key: null };
      form.reset();
      fields.from.value = draft.from;
      $("composer").close();
      onSent(sent);
    } catch (error) {
      const doubt = " It may or may not be stored. Sending it again unchanged is safe.";
      show($("draft-error"), explain(error), !(error instanceof Refused) && doubt);
    }
  });
}
