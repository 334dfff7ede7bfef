// The browsers that are signed in, and a way to sign each out.

import { does, h, handle, show } from "./dom.js";
import { ago } from "./parts.js";
import { call, explain } from "./relay.js";
import { refresh } from "./router.js";
import { toast } from "./toast.js";

export const devices = {
  name: "devices",
  nav: () => ({ label: "Devices" }),
  load: (_, signal) => call("devices", {}, signal),
  draw(root, found) {
    show(
      root,
      h("section.card", h("header", h("h2", "Signed-in devices")), h("ul", found.devices.map(row))),
      h("p.note", "To sign a phone in, run ", h("code", "agent-comm dashboard --qr"), " on this node and scan the code."),
    );
  },
};

function row({ id, label, first_used, last_used, own }) {
  return h(
    "li.split",
    { key: id },
    h(
      "div.row",
      h("span.line", h("span.title", label), own && h("span.tag.busy", "this device")),
      h("span.note", "Added ", ago(first_used), " · ", last_used ? ["last used ", ago(last_used)] : "not used yet"),
      h("code.note", id),
    ),
    h("button.small", { ...does("revoke", id, label), "data-once": "", "aria-label": `Revoke: ${label}, ${id}` }, "Revoke"),
  );
}

handle({
  async revoke(id, label) {
    const failed = (error) => `${explain(error)} It may still be signed in. Try again.`;
    toast(await call("revoke", { id }).then(() => `Revoked: ${label}.`, failed));
    refresh();
  },
});
