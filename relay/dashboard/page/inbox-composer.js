// The box in which a person writes, with its files. Every keystroke goes into a draft.
//
// A target says where a reply goes: { to, guest, reply_to } or, for an answer, { to, guest, answers, gist, denies }.
// An empty box follows the thread. The first keystroke fixes the target, so that words never answer a later question.

import { does, h, handle, show } from "./dom.js";
import { dropDraft, explainUnsent, loadDraft, saveDraft, sendDraft, watchDrafts } from "./drafts.js";
import { size } from "./files.js";
import { announce, icon } from "./inbox-parts.js";
import { TOO_LATE } from "./inbox-question.js";
import { describe, release, upload } from "./inbox-upload.js";
import { tag } from "./parts.js";
import { Refused, call, explain } from "./relay.js";
import { toast } from "./toast.js";

const MAX_FILES_LISTED = 20;

/** The sends under way, by their draft's name: { stop, progress }. One goes on while its writer looks elsewhere. */
const sending = new Map();
/** The composer that was made last, which is the only one that can be on the page. */
let shown = null;

export const draftName = (person, conversation) => `inbox ${person} ${conversation ?? ""}`;

export class Composer {
  #aim = h("div.aim");
  #files = h("div.attached");
  #error = h("p.error", { role: "alert" });
  #body = h("textarea", { name: "body", rows: 1, dir: "auto", "aria-label": "Message" });
  #picker = h("input", { type: "file", multiple: "", hidden: "" });
  #button = h("button.primary.round", { "aria-label": "Send", title: "Send (Ctrl+Enter)" }, icon("send"));

  #name;
  #fixed;
  #onSent;
  /** { fields, files, target, isInDoubt }. It is in doubt from a send until the relay's answer. */
  #draft;
  #followed = null;

  /** `fields` are further controls, whose values are sent under their names. */
  constructor({ person, conversation, fields = [], onSent }) {
    shown = this;
    [this.#name, this.#fixed, this.#onSent] = [draftName(person, conversation), { person, conversation_id: conversation }, onSent];
    const attach = h("button.quiet.round", { ...does("writer", "pick"), "aria-label": "Attach files" }, icon("attach"));
    const bar = h("div.bar", this.#body, attach, this.#button);
    const form = h("form.writer", { autocomplete: "off" }, fields, this.#aim, this.#files, this.#error, bar, this.#picker);
    this.element = form;
    form.addEventListener("input", ({ target }) => target !== this.#picker && this.#change({}));
    form.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      if (event.ctrlKey || event.metaKey) form.requestSubmit();
      // Enter in a field above the text would send the message before it is written.
      if (event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement) event.preventDefault();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
    form.addEventListener("paste", ({ clipboardData: { files, types } }) => !types.includes("text/plain") && this.#attach(files));
    this.#picker.addEventListener("change", () => this.#attach(this.#picker.files));
    this.#restore();
  }

  /** `target` is where a reply would go now, and `closed` has the ids of the questions that take no answer. */
  draw(target = null, closed = []) {
    this.#followed = target;
    if (closed.includes(this.#draft.target?.answers) && !this.#draft.isInDoubt && !sending.has(this.#name)) {
      this.#unaim("The question has closed. If you send this, it goes as an ordinary message.");
    }
    this.#show();
  }

  /** Makes the text go to this target, whatever comes later. */
  aim(target) {
    if (sending.has(this.#name)) return;
    this.#change({ target }, { keepsTarget: true });
    this.#body.focus();
  }

  /** Takes over what another tab has made of a draft, so that words which were sent there are not sent again. */
  follow(name) {
    if (name !== this.#name || sending.has(name)) return;
    this.#restore();
    show(this.#error);
    this.#show();
  }

  notAnAnswer() {
    const { to, guest } = this.#target;
    this.aim({ to, guest });
  }

  pick() {
    this.#picker.click();
  }

  remove(index) {
    const { files } = this.#draft;
    const removed = index == null ? files : [files[index]];
    this.#setFiles(files.filter((file) => !removed.includes(file)));
    release(removed);
    this.#body.focus();
  }

  stop() {
    sending.get(this.#name)?.stop.abort();
    this.#body.focus();
  }

  get #target() {
    return this.#draft.target ?? this.#followed;
  }

  get #controls() {
    return [...this.element.elements].filter(({ name }) => name);
  }

  #restore() {
    this.#draft = loadDraft(this.#name) ?? { fields: {}, files: [] };
    this.element.reset();
    for (const control of this.#controls) control.value = this.#draft.fields[control.name] ?? control.value;
  }

  #change(changes, { keepsTarget = false } = {}) {
    const fields = Object.fromEntries(this.#controls.map(({ name, value }) => [name, value]));
    const draft = (this.#draft = { ...this.#draft, target: this.#target, fields, ...changes });
    const isEmpty = !(fields.body || fields.to || fields.subject || draft.files.length);
    if (isEmpty && !keepsTarget) this.#draft = { fields, files: [] };
    if (isEmpty) dropDraft(this.#name);
    else saveDraft(this.#name, draft);
    show(this.#error);
    this.#show();
  }

  #unaim(why) {
    const { to, guest } = this.#target;
    const hasContent = this.#body.value || this.#draft.files.length > 0;
    this.#change({ target: { to, guest }, isInDoubt: false });
    show(this.#error, hasContent && why);
  }

  async #attach(chosen) {
    const added = [...chosen].map(describe);
    this.#picker.value = "";
    if (!added.length || sending.has(this.#name)) return;
    // A file that is chosen again, as after a reload, stays where it was.
    const joined = () => [...new Map([...this.#draft.files, ...added].map((file) => [JSON.stringify(file), file])).values()];
    const before = this.#draft.files;
    this.#setFiles(joined());
    const refusal = await call("inbox-check-files", { files: this.#draft.files }).then(() => null, (error) => error);
    // Without an answer they stay, and the send checks them.
    if (!(refusal instanceof Refused)) return;
    this.#setFiles(this.#draft.files.filter((file) => before.includes(file) || !added.includes(file)));
    show(this.#error, refusal.message);
  }

  #setFiles(files) {
    const before = this.#draft.files;
    // Clean-up removes what this fails to.
    if (before.length && JSON.stringify(before) !== JSON.stringify(files)) call("inbox-discard-upload", { files: before }).catch(() => {});
    this.#change({ files });
  }

  async #send() {
    const name = this.#name;
    if (sending.has(name)) return;
    if (!this.#body.value.trim() && !this.#draft.files.length) return show(this.#error, "Write something, or attach a file.");
    this.#change({});
    const { fields, files } = this.#draft;
    const { to, reply_to, answers } = this.#target ?? {};
    const send = { stop: new AbortController(), progress: null };
    // Its writer may have left and come back meanwhile, to another composer of the same draft.
    const live = () => (shown.#name === name ? shown : this);
    const advance = (done, total) => {
      send.progress = done < total ? { done, total } : null;
      live().#show();
    };
    let isUploaded = false;
    sending.set(name, send);
    this.#show();
    try {
      if (files.length) await upload(files, advance, send.stop.signal);
      isUploaded = true;
      live().#change({ isInDoubt: true });
      const sent = await sendDraft(name, "inbox-send", { ...this.#fixed, to, reply_to, answers, ...fields, files });
      release(files);
      live().#restore();
      announce("Sent.");
      if (sent.warning) toast(sent.warning);
      if (live().element.isConnected) live().#onSent(sent);
    } catch (error) {
      live().#fail(error, isUploaded, send.stop.signal.aborted);
    } finally {
      sending.delete(name);
      live().#show();
    }
  }

  #fail(error, isUploaded, isStopped) {
    if (TOO_LATE[error.code]) return this.#unaim(`${TOO_LATE[error.code]} Send again to write this as an ordinary message.`);
    if (isUploaded && error instanceof Refused) this.#change({ isInDoubt: false });
    const cut = `${isStopped ? "The upload was stopped." : explain(error)} Nothing was sent. Send again to go on from there.`;
    const problem = isUploaded || error instanceof Refused ? explainUnsent(error) : cut;
    show(this.#error, problem);
    if (!this.element.isConnected) toast(`A message was not sent, and is kept as a draft. ${problem}`);
  }

  #show() {
    const send = sending.get(this.#name);
    const target = this.#target;
    show(this.#aim, target && aimLine(target));
    show(this.#files, send?.progress ? progressLine(send.progress) : fileChips(this.#draft.files, Boolean(send)));
    this.#body.placeholder = !target?.answers ? "Write a message" : target.denies ? "Deny, and say what to do" : "Answer in your own words";
    this.#button.setAttribute("aria-disabled", Boolean(send));
    for (const control of this.#controls) control.readOnly = Boolean(send);
    fit(this.#body);
  }
}

/** Makes a textarea as tall as its text. It is measured only when that has changed, since measuring shifts the page. */
function fit(textarea) {
  if (!textarea.isConnected || textarea.fitted === textarea.value) return;
  textarea.fitted = textarea.value;
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight + 2}px`;
}

function aimLine({ to, guest, answers, gist, denies }) {
  const who = [h("bdi", to), guest && [" ", tag("guest")]];
  return [
    h("span.cut", answers ? [denies ? "Denying " : "Answering ", who, ": ", h("bdi", gist)] : ["To ", who]),
    answers && h("button.quiet.round", { ...does("writer", "notAnAnswer"), "aria-label": "Write without answering", title: "Write without answering" }, icon("remove")),
  ];
}

function fileChips(files, isFixed) {
  const chip = (label, bytes, index) =>
    h(
      "span.file",
      { key: index },
      h("bdi.cut", label),
      h("span.note", size(bytes)),
      h("button.quiet.round", { ...does("writer", "remove", index), "aria-label": `Remove ${label}`, disabled: isFixed && "" }, icon("remove")),
    );
  if (files.length > MAX_FILES_LISTED) return chip(`${files.length} files`, files.reduce((sum, file) => sum + file.size, 0), null);
  return files.map((file, index) => chip(file.name, file.size, index));
}

function progressLine({ done, total }) {
  return h(
    "div.line.transfer",
    h("progress", { value: done, max: total, "aria-label": "Upload" }),
    `${size(done)} of ${size(total)}`,
    h("button.quiet", does("writer", "stop"), "Stop"),
  );
}

watchDrafts((name) => shown?.follow(name));

// does("writer", METHOD, ...) calls a method of the composer that is shown.
handle({ writer: (method, ...given) => shown[method](...given) });
