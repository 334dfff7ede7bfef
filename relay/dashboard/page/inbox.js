// A person's inbox: the list of threads, and beside it, or on a phone in its place, one thread or a new message.
//
// Its URLs are #/inbox and #/inbox/CONVERSATION_ID. `as` names the person, `after` a page of the list, `until` the
// message at which the thread ends, and `write` opens a new message.
//
// A Thread and a NewMail are both panes. wanted() adds to the request, load() reads what else draw() needs, and
// focus() takes the focus on arrival.

import { $, h, show } from "./dom.js";
import { ThreadList } from "./inbox-list.js";
import { NewMail } from "./inbox-new.js";
import { announcer, linkTo } from "./inbox-parts.js";
import { Thread } from "./inbox-thread.js";
import { empty, usualPerson } from "./parts.js";
import { readLatest, session } from "./relay.js";
import { current, go } from "./router.js";
import * as storage from "./storage.js";

const list = new ThreadList();
const pane = h("div.pane");
// The key keeps show() from taking these lasting elements for something that it may rewrite.
const frame = h("div.inbox", { key: "inbox" }, list.element, pane, announcer);

export const inbox = {
  name: "inbox",

  nav: ({ persons }) => persons.length > 0 && { label: "Inbox", count: persons.find(({ name }) => name === usualPerson()).unread },

  async load({ id, query, state }, signal) {
    if (!session().persons.length) return null;
    state.pane ??= id ? new Thread(id, query.until) : "write" in query ? new NewMail() : null;
    const asked = { id, person: query.as ?? state.person, usual: usualPerson(), after: query.after };
    const view = await readLatest(state, "inbox", { ...asked, ...state.pane?.wanted(state) }, signal);
    state.person = view.name;
    return { view, extra: await state.pane?.load(view, signal) };
  },

  draw(root, data, place) {
    if (!data) {
      show(root, noPerson());
      return "Inbox";
    }
    const { view, extra } = data;
    if (place.query.as && place.fresh) storage.save("person", view.name);
    const shown = place.state.pane;
    const isNew = place.fresh || frame.parentNode !== root;
    if (isNew) {
      frame.classList.toggle("open", Boolean(shown));
      pane.replaceChildren(shown?.element ?? empty("No thread is open", "Choose one from the list."));
      root.replaceChildren(frame);
    }
    list.draw(view, place, isNew);
    shown?.draw(view, place, extra);
    if (isNew && !$("drawer").open) (shown ?? list).focus();
    return "Inbox";
  },
};

function noPerson() {
  return empty(
    "This node has no person",
    "An inbox is where agents ask you. Make one on a node that stays on: ",
    h("code", "agent-comm person add NAME"),
  );
}

frame.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing || !frame.classList.contains("open")) return;
  const place = current();
  if (place.state.person) go(linkTo(place, place.state.person));
});
// A heading that was given the focus shows it only to those who use a keyboard.
addEventListener("keydown", () => frame.classList.add("keyed"));
addEventListener("pointerdown", () => frame.classList.remove("keyed"));
