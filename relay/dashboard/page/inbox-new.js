// A new message, to one of the mesh's agents or to any other address.

import { h, show } from "./dom.js";
import { Composer } from "./inbox-composer.js";
import { backLink, linkTo } from "./inbox-parts.js";
import { call } from "./relay.js";
import { go } from "./router.js";

const PRIORITIES = ["low", "normal", "high", "urgent"];

export class NewMail {
  element = h("section.thread.new", { "aria-label": "New message" });
  #to = h("input", { name: "to", list: "inbox-addresses", required: "", autocapitalize: "off", spellcheck: "false", placeholder: "agent@node" });
  #addresses = null;
  #composer = null;

  wanted() {
    return {};
  }

  async load(view, signal) {
    return (this.#addresses ??= await call("inbox-addresses", { person: view.name }, signal));
  }

  draw(view, place, { agents, more }) {
    if (!this.#composer) {
      const option = ({ address, status, guest }) => h("option", { value: address }, guest ? `guest, ${status}` : status);
      const priorities = PRIORITIES.map((name) => h("option", { selected: name === "normal" && "" }, name));
      const fields = h(
        "div.fields",
        h("label", "To", this.#to),
        h("label", "Priority", h("select", { name: "priority" }, priorities)),
        more && h("p.note.wide", "Not all agents are suggested. Any address can be typed."),
        h("label.wide", "Subject", h("input", { name: "subject" })),
        h("datalist", { id: "inbox-addresses" }, agents.map(option)),
      );
      const onSent = (sent) => go(linkTo(place, view.name, sent.conversation_id, { after: null }), { replace: true });
      this.#composer = new Composer({ person: view.name, fields, onSent });
      show(this.element, h("header", backLink(linkTo(place, view.name)), h("h2", "New message")), this.#composer.element);
    }
    this.#composer.draw();
  }

  focus() {
    this.#to.focus();
  }
}
