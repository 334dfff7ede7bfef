// One thread: its messages, marking those that were shown as read, and where a reply goes.
//
// What is on the screen stays where it is. New mail is scrolled to only by a reader who is at the end and has no
// button to aim at; anyone else is offered a way down.

import { does, h, handle, show } from "./dom.js";
import { handoff as handoffPanel } from "./handoff.js";
import { Composer } from "./inbox-composer.js";
import { article } from "./inbox-message.js";
import { announce, backLink, linkTo } from "./inbox-parts.js";
import { isOpen } from "./inbox-question.js";
import { prose } from "./markdown.js";
import { counted, empty, isPerson, otherPersons, tag } from "./parts.js";
import { call, explain, session } from "./relay.js";
import { current, refresh } from "./router.js";
import { BUTTONS, inSight, keepingPlace, settle, watchingButtons } from "./steady.js";
import { toast } from "./toast.js";

const END_PIXELS = 48;
const MARGIN_PIXELS = 12;
const UNREAD = ".waits, [data-unread]";
const TITLE_CHARACTERS = 32;
const GIST_CHARACTERS = 200;

export class Thread {
  #head = h("header");
  #work = h("section.letter.work", { "aria-label": "Handoff", tabindex: -1, hidden: "" });
  #letters = h("div.letters");
  #box = h("div.scroller", this.#work, this.#letters);
  #below = h("div.below");
  #reader = h("p.note.reader");
  element = h("section.thread", { "aria-label": "Thread" }, this.#head, this.#reader, this.#box, this.#below);

  #id;
  #until;
  #person = null;
  #composer = null;
  #messages = [];
  /** Each message's text by its id. It never changes, so the relay gives it once. */
  #texts = new Map();
  #handoffState = {};
  #wantsEarlier = false;
  /** The id of what the person has just sent, until it has been scrolled to */
  #sentId = null;
  #isMarking = false;

  constructor(id, until) {
    [this.#id, this.#until] = [id, until];
    this.#box.addEventListener("scroll", () => this.#noteShown());
    // A banner above the thread moves all of it. This also runs as the thread opens, perhaps under a double tap.
    let top = null;
    new ResizeObserver(() => {
      const before = top;
      ({ top } = this.#box.getBoundingClientRect());
      if (top !== before) this.#box.querySelectorAll(BUTTONS).forEach(settle);
    }).observe(this.#box);
  }

  /** What to ask the relay for, given what the buttons of message.js have unfolded. */
  wanted({ whole: unfolded = [], files_of, first_file }) {
    const whole = [...this.#texts].filter(([id, text]) => text.cut && unfolded.includes(id)).map(([id]) => id);
    const known = [...this.#texts.keys()].filter((id) => !whole.includes(id));
    return { first: this.#messages[0]?.id, earlier: this.#wantsEarlier, until: this.#until, known, whole, files_of, first_file };
  }

  /** The handoff that the thread is about, if it is about one. */
  async load({ thread, name }, signal) {
    return thread.is_handoff ? handoffPanel.load(this.#handoffPlace(name), signal) : null;
  }

  #handoffPlace(person) {
    return { name: "handoff", id: this.#id, query: { person }, state: this.#handoffState, isEmbedded: true };
  }

  draw(view, place, handoff) {
    const { thread } = view;
    const before = this.#messages;
    const added = thread.messages.slice(thread.messages.findIndex(({ id }) => id === before.at(-1)?.id) + 1);
    const hadEarlier = this.#wantsEarlier && thread.messages[0]?.id !== before[0]?.id;
    const isFirst = this.#person === null;
    [this.#person, this.#messages] = [view.name, thread.messages];
    this.#wantsEarlier &&= !hadEarlier && Boolean(thread.earlier) && !thread.is_full;
    this.#texts = new Map(thread.messages.map(({ id, text }) => [id, text ?? this.#texts.get(id)]));
    const title = handoff?.baton.objective ?? thread.messages.find(({ subject }) => subject)?.subject;
    const drawAll = () => {
      show(this.#head, this.#heading(title, place));
      // A notification's link names no person, and a phone hides the list, which says whose inbox this is.
      const become = (name) => linkTo(place, name, this.#id, { after: null });
      show(this.#reader, session().persons.length > 1 && ["You are ", h("bdi", view.name), ".", otherPersons(view.name, become)]);
      this.#work.hidden = !handoff;
      if (handoff) handoffPanel.draw(this.#work, handoff, this.#handoffPlace(view.name));
      show(this.#letters, this.#contents(thread, place, title, handoff));
      this.#drawComposer(handoff);
    };
    if (isFirst) {
      drawAll();
      if (!handoff) this.#scrollTo(this.#box.querySelector(UNREAD));
    } else {
      this.#redraw(drawAll, added[0]?.id);
      const senders = new Set(added.filter(({ own }) => !own).map(({ from }) => from));
      if (senders.size) announce(`New message from ${[...senders].join(", ")}.`);
      if (hadEarlier) this.#article(before[0].id)?.previousElementSibling?.focus({ preventScroll: true });
    }
    this.#noteShown();
  }

  focus() {
    const waiting = this.#work.hidden ? this.#box.querySelector(UNREAD) : null;
    (waiting ?? this.#head.querySelector("h2")).focus({ preventScroll: true });
  }

  #redraw(drawAll, firstNew) {
    const box = this.#box;
    const aimedAt = inSight(box, BUTTONS);
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < END_PIXELS;
    const follows = firstNew && isAtEnd && !aimedAt.length;
    const focused = box.contains(document.activeElement) && document.activeElement.closest(".letter");
    watchingButtons(box, () => {
      keepingPlace(box, aimedAt.length ? aimedAt : inSight(box, "article").slice(0, 1), drawAll);
      const sent = this.#article(this.#sentId);
      if (sent || follows) this.#scrollTo(sent ?? this.#article(firstNew));
      if (sent) this.#sentId = null;
    });
    // The button that had the focus may be gone, as Dismiss is once it has been pressed.
    if (focused && !box.contains(document.activeElement)) focused.focus({ preventScroll: true });
  }

  #heading(title, place) {
    const others = this.#others();
    const names = [...others].map(([name, guest], index) => [index > 0 && ", ", h("bdi", name), guest && [" ", tag("guest")]]);
    return [
      backLink(linkTo(place, this.#person)),
      h("div", h("h2.cut", { tabindex: -1 }, title ? h("bdi", prose(title)) : others.size ? names : "Thread"), title && h("p.note.cut", names)),
    ];
  }

  /** Whether each correspondent is a guest, by address. */
  #others() {
    const own = this.#messages.filter((each) => each.own).map(({ to }) => [to, false]);
    return new Map([...own, ...this.#received().map(({ from, guest }) => [from, guest])]);
  }

  #received() {
    return this.#messages.filter(({ own, notice }) => !own && !notice);
  }

  #contents(thread, place, title, handoff) {
    const { messages, earlier, later, is_full: isFull } = thread;
    if (!messages.length && !handoff) return empty("There is no such thread", "A clean-up may have removed it, or it is another person’s.");
    const goTo = (words, until) => h("a.button.paging", { href: linkTo(place, this.#person, this.#id, { until }), key: words }, words);
    const unshown = thread.unread - messages.filter(({ unread }) => unread).length;
    const hasSeveral = new Set(this.#received().map(({ from }) => from)).size > 1;
    // The heading has the first subject already, unless it is so long that a phone cuts it.
    const subjects = new Set(title?.length <= TITLE_CHARACTERS ? [title] : []);
    const letter = (message) => {
      const hasSubject = Boolean(message.question) || !subjects.has(message.subject);
      const hasReplyButton = hasSeveral && !message.own && !message.notice && !message.question;
      subjects.add(message.subject);
      return article(message, this.#texts.get(message.id), { person: this.#person, hasSubject, hasReplyButton });
    };
    return [
      earlier && (isFull ? goTo("Earlier messages", earlier) : h("button.paging", { ...does("thread", "showEarlier"), key: "earlier" }, "Earlier messages")),
      earlier && !later && unshown > 0 && h("button.paging", { ...does("thread", "markAllRead"), key: "all" }, `Mark ${counted(unshown, "earlier message")} as read`),
      messages.map(letter),
      later && goTo("Go to the latest", null),
    ];
  }

  #drawComposer(handoff) {
    const answerable = this.#messages.findLast((message) => isOpen(message) && !this.#texts.get(message.id).cut);
    const last = answerable ?? this.#received().at(-1) ?? this.#messages.findLast(({ own }) => own);
    const target = last ? this.#target(last) : handoff && { to: handoff.owner && !isPerson(handoff.owner) ? handoff.owner : handoff.creator };
    if (!target) return;
    if (!this.#composer) {
      this.#composer = new Composer({ person: this.#person, conversation: this.#id, onSent: (sent) => this.#sent(sent) });
      this.element.append(this.#composer.element);
    }
    const closed = this.#messages.filter((message) => message.question && !isOpen(message));
    this.#composer.draw(target, closed.map(({ id }) => id));
  }

  /** Where a reply to a message goes. One to a closed question only joins its conversation. */
  #target(message) {
    if (message.own) return { to: message.to };
    const sender = { to: message.from, guest: message.guest };
    if (isOpen(message)) {
      const gist = message.subject ?? this.#article(message.id).querySelector(".markdown > *")?.innerText ?? "";
      return { ...sender, answers: message.id, gist: gist.slice(0, GIST_CHARACTERS), denies: Boolean(message.question.permission) };
    }
    return message.question ? sender : { ...sender, reply_to: message.id };
  }

  #sent({ message_id }) {
    this.#sentId = message_id;
    refresh();
  }

  #article(id) {
    return [...this.#box.querySelectorAll("article")].find(({ dataset }) => dataset.key === id);
  }

  /** Scrolls to the top of a message, or without one to the end. */
  #scrollTo(letter) {
    this.#box.scrollTop = letter ? letter.offsetTop - MARGIN_PIXELS : this.#box.scrollHeight;
  }

  /** Marks what has come into sight as read, and offers a way down to what has not. */
  #noteShown() {
    const { bottom } = this.#box.getBoundingClientRect();
    // A handoff's panel says all that the notices of its events do.
    const isBelow = (element) => !(element.matches(".event") && !this.#work.hidden) && element.getBoundingClientRect().top > bottom - END_PIXELS;
    const below = [...this.#box.querySelectorAll(UNREAD)].filter(isBelow);
    show(this.#below, below.length > 0 && h("button.primary", does("thread", "showMessage", below[0].dataset.key), `${counted(below.length, "new message")} ↓`));
    const ids = [...this.#box.querySelectorAll("[data-unread]")].filter((each) => !isBelow(each)).map(({ dataset }) => dataset.key);
    if (!ids.length || this.#isMarking || document.hidden || current("panel") || !this.element.isConnected) return;
    this.#isMarking = true;
    // After a failure they are still unread, so the next draw tries again.
    call("inbox-read", { person: this.#person, ids }).then(refresh, () => {}).finally(() => (this.#isMarking = false));
  }

  write(id) {
    this.#composer.aim(this.#target(this.#messages.find((message) => message.id === id)));
  }

  showEarlier() {
    this.#wantsEarlier = true;
    refresh();
  }

  showMessage(id) {
    this.#scrollTo(this.#article(id));
    this.#article(id).focus({ preventScroll: true });
  }

  markAllRead() {
    const given = { person: this.#person, id: this.#id, until: this.#messages[0].id };
    call("inbox-read", given).then(refresh, (error) => toast(explain(error)));
  }
}

// does("thread", METHOD, ...) calls a method of the thread that is shown.
handle({ thread: (method, ...given) => current().state.pane[method](...given) });
