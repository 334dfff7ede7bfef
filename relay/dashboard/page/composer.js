// The box to send a message from. Closing it keeps the draft.

import { $, h, handle, show } from "./dom.js";
import { explainUnsent, sendDraft } from "./drafts.js";
import { read } from "./relay.js";
import { refresh } from "./router.js";
import { toast } from "./toast.js";

const form = $("draft");
const fields = form.elements;
let replyTo = null;

async function suggest() {
  const { view } = await read("overview");
  const own = view.agents.filter((agent) => agent.node === view.node.name).map((agent) => agent.name);
  const addresses = [...view.spaces.map((one) => one.space), ...view.agents.map((one) => `${one.name}@${one.node}`)];
  show($("senders"), own.map((value) => h("option", { value })));
  show($("recipients"), addresses.map((value) => h("option", { value })));
}

function compose({ from, to, reply_to } = {}) {
  suggest().catch(() => {});
  fields.from.value = from ?? (fields.from.value || "operator");
  fields.to.value = to ?? fields.to.value;
  replyTo = reply_to;
  show($("composer-title"), replyTo ? "Reply" : "New message");
  show($("draft-error"));
  $("composer").showModal();
  (fields.to.value ? fields.body : fields.to).focus();
}

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const draft = { ...Object.fromEntries(new FormData(form)), reply_to: replyTo };
  show($("draft-error"));
  try {
    const sent = await sendDraft("new", "send", draft);
    form.reset();
    fields.from.value = draft.from;
    $("composer").close();
    toast(`Stored for ${sent.to}: ${sent.status}. ${sent.warning ?? ""}`);
    refresh();
  } catch (error) {
    show($("draft-error"), explainUnsent(error));
  }
});
handle({ compose, closeComposer: () => $("composer").close() });
