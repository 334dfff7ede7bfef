// The list of a person's threads, and of the handoffs in which it is their turn.

import { h, show } from "./dom.js";
import { listDrafts } from "./drafts.js";
import { draftName } from "./inbox-composer.js";
import { announce, avatar, icon, linkTo, spoken } from "./inbox-parts.js";
import { ago, clip, counted, empty, number, tag } from "./parts.js";
import { session } from "./relay.js";
import { href } from "./router.js";
import { inSight, keepingPlace } from "./steady.js";

// After a touch the rows keep their order for this long, so that a tap opens the row that it was aimed at.
const HOLD_MS = 1500;
const TURNS = { approve: "to approve", accept: "offered to you", submit: "yours to do" };

export class ThreadList {
  #head = h("header");
  #persons = h("nav.persons", { "aria-label": "Persons" });
  #rows = h("div.scroller");
  element = h("section.threads", { "aria-label": "Threads" }, this.#head, this.#persons, this.#rows);

  #page = null;
  #scrolled = 0;
  #touchedAt = -Infinity;
  #unread = null;
  #opened = null;

  constructor() {
    const rows = this.#rows;
    for (const type of ["pointerdown", "touchmove"]) {
      rows.addEventListener(type, () => (this.#touchedAt = performance.now()), { passive: true });
    }
    rows.addEventListener("scroll", () => rows.offsetParent && (this.#scrolled = rows.scrollTop));
    rows.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      const links = [...rows.querySelectorAll("a")];
      links[links.indexOf(document.activeElement) + step]?.focus();
    });
  }

  /** `isNew` says that the list has just been put on the page, which forgets how far it was scrolled. */
  draw(view, place, isNew) {
    const page = JSON.stringify([view.name, place.query.after]);
    if (page !== this.#page) [this.#page, this.#scrolled, this.#unread] = [page, 0, null];
    if (!place.id && this.#unread != null && view.unread > this.#unread) announce(`New mail. ${number(view.unread)} unread.`);
    this.#unread = view.unread;
    this.#opened = place.id ?? this.#opened;
    show(this.#head, heading(view, place));
    show(this.#persons, session().persons.length > 1 && session().persons.map((person) => personLink(person, view)));
    const drawRows = () => show(this.#rows, rows(view, place));
    if (isNew) {
      drawRows();
      this.#rows.scrollTop = this.#scrolled;
    } else if (performance.now() - this.#touchedAt > HOLD_MS) {
      // At the top, new mail should come into sight.
      keepingPlace(this.#rows, this.#rows.scrollTop > 0 ? inSight(this.#rows, "li") : [], drawRows);
    }
  }

  /** Puts the focus on the thread that was open last, or else on the heading. */
  focus() {
    const row = [...this.#rows.querySelectorAll("li")].find(({ dataset }) => dataset.key === this.#opened);
    (row?.firstChild ?? this.#head.querySelector("h2")).focus({ preventScroll: true });
  }
}

function heading(view, place) {
  return [
    h("h2", { tabindex: -1 }, "Inbox"),
    h("bdi.note.cut", view.person),
    h("a.button", { href: linkTo(place, view.name, null, { write: 1 }) }, icon("write"), "New message"),
  ];
}

function personLink({ name, unread }, view) {
  const attributes = { href: href("inbox", null, { as: name }), key: name, "aria-current": name === view.name && "true" };
  return h("a.button", attributes, h("bdi.cut", name), unread > 0 && h("span.badge", number(unread), spoken(" unread")));
}

/** One list with headings among its rows, so that a row that changes its group keeps the focus. */
function rows(view, place) {
  const drafts = new Set(listDrafts().map(({ name }) => name));
  const handoffs = new Map(view.handoffs.map((one) => [one.handoff_id, one]));
  const row = (id, about) => link(id, { ...about, hasDraft: drafts.has(draftName(view.name, id)) }, view, place);
  const threadRow = (one) => row(one.conversation_id, ofThread(one, view, handoffs.get(one.conversation_id)));
  const unread = view.threads.filter((one) => one.unread);
  const groups = {
    Unread: unread.map(threadRow),
    Handoffs: view.handoffs
      .filter((one) => !unread.some((thread) => thread.conversation_id === one.handoff_id))
      .map((one) => row(one.handoff_id, ofHandoff(one))),
    Read: view.threads.filter((one) => !one.unread && !handoffs.has(one.conversation_id)).map(threadRow),
  };
  if (view.more_handoffs) groups.Handoffs.push(h("li.more", { key: " more" }, "More are waiting. See ", h("code", "agent-comm handoff list")));
  const items = Object.entries(groups).map(([name, found]) => found.length > 0 && [h("li.group", { key: ` ${name}` }, h("h3", name)), found]);
  const turn = (words, after) => h("a.button", { href: linkTo(place, view.name, null, { after }), key: words }, words);
  return [
    items.some(Boolean) ? h("ul", items) : place.query.after ? empty("No further threads") : noMail(view),
    h("div.pages", place.query.after && turn("Back to the top", null), view.next && turn("More threads", view.next)),
  ];
}

function noMail(view) {
  return empty(
    "Nobody is waiting for you",
    ["Agents reach you as ", h("code", view.person), ". Try it from a terminal:"],
    h("code.example", `agent-comm send me ${view.name} "Ship it?" --choice yes --choice no`),
  );
}

function ofThread(one, view, handoff) {
  const isOwn = one.with !== one.from;
  return {
    who: one.with,
    guest: one.guest,
    time: one.stored_at,
    unread: one.unread,
    subject: handoff?.objective ?? one.subject,
    // A preview is one line, in which the marks of code and of bold text are only noise.
    preview: [isOwn && "You: ", one.body.replace(/```\w*|\*\*|`/g, "") || (one.has_files ? "Files" : "")],
    marks: [
      one.urgent && tag("urgent"),
      one.question && h("span.tag.busy", "question"),
      handoff && h("span.tag.busy", TURNS[handoff.turn]),
      one.has_files && clip(),
    ],
  };
}

function ofHandoff(one) {
  const marks = [h("span.tag.busy", TURNS[one.turn])];
  return { who: one.with, guest: one.guest, time: one.time, subject: one.objective, preview: `Handoff, ${one.state}`, marks };
}

function link(id, { who, guest, time, unread, subject, preview, marks, hasDraft }, view, place) {
  return h(
    "li",
    { key: id },
    h(
      unread ? "a.entry.unread" : "a.entry",
      { href: linkTo(place, view.name, id), "aria-current": id === place.id && "true" },
      avatar(who),
      h("span.line", h("bdi.who.cut", who), guest && tag("guest"), ago(time)),
      subject && h("span.subject.cut", h("bdi", subject)),
      h(
        "span.line",
        h("span.gist.cut", h("bdi", preview)),
        hasDraft && tag("draft"),
        marks,
        unread > 0 && h("span.badge", { role: "img", "aria-label": counted(unread, "unread message") }, number(unread)),
      ),
    ),
  );
}
