// One handoff: its terms, the moves that can be made here, and its whole history. ?person= names who makes them.
// To embed it, call its load() and draw() with an element and a place of your own: { name: "handoff", id, query, state, isEmbedded }.

import { does, h, handle, show } from "./dom.js";
import { dropDraft, loadDraft, saveDraft, watchDrafts } from "./drafts.js";
import { revealed } from "./markdown.js";
import { loadDetail } from "./message.js";
import { ago, capitalised, facts, firstFew, lastStep, otherPersons, tag, usualPerson } from "./parts.js";
import { Refused, call, explain, session } from "./relay.js";
import { href, refresh } from "./router.js";
import { watchingButtons } from "./steady.js";
import { toast, waitingFor } from "./toast.js";

const FOR_CREATOR = ["approve", "reopen", "cancel"];
const LEADING = ["approve", "accept", "submit"];
// "Cancel" alone would read as leaving the form.
const LABELS = { cancel: "Cancel the work", update: "Set the deadline" };
// The fields that a move sends besides its note
const TERMS = { reassign: ["to", "deadline"], update: ["deadline"] };

const draftName = (id) => `handoff ${id}`;

let isMoving = false;

const personAt = ({ query }) => query.person ?? usualPerson();

export const handoff = {
  name: "handoff",
  panel: true,
  load: (place, signal) => loadDetail(place, signal, { person: personAt(place) }),
  draw(root, one, place) {
    const drawAll = () => show(root, summary(one), one.moves.length ? moves(one, place) : noMoves(one), actor(one, place), terms(one), history(one));
    // A view that embeds it watches the buttons itself, since it also scrolls.
    if (place.fresh || place.isEmbedded) drawAll();
    else watchingButtons(root, drawAll);
    return one.baton.objective;
  },
};

function summary(one) {
  return [
    facts([
      ["State", [tag(one.state), one.pending.length > 0 && [" ", tag("pending")], one.overdue && [" ", tag("overdue")]]],
      ["Not decided", one.undecided && `It is not ${one.undecided.join(" or ")}’s yet. Another may have accepted first, and ${one.home} has not answered.`],
      ["Deadline", one.deadline && h("time", { datetime: one.deadline }, new Date(one.deadline).toLocaleString())],
      ["Ended", one.ended],
      ["Owner", one.owner],
      ["Last step", lastStep(one)],
      ["Offered to", firstFew(one.offered_to)],
      ["Creator", one.creator],
      ["Objective", one.baton.objective],
      ["Deliverable", one.baton.deliverable],
      ["Proof bar", one.baton.proof_bar],
    ]),
    one.proof && [h("h3.part", "Proof"), h("pre.proof", revealed(one.proof))],
  ];
}

function terms({ baton: { objective, deliverable, proof_bar, ...rest }, files = [], handoff_id }) {
  const field = ([name, value]) => [
    capitalised(name.replaceAll("_", " ")),
    Array.isArray(value) ? h("ul.bullets", value.map((entry) => h("li", entry))) : value,
  ];
  const file = ({ move, by, status, message_id, conversation_id }) => {
    const words = ["With the ", move, " by ", h("bdi", by)];
    const link = conversation_id && h("a", { href: href("conversation", conversation_id, { at: message_id }) }, words);
    return h("li", link || [words, ": ", status]);
  };
  const attached = files.length > 0 && h("ul", files.map(file));
  return facts([...Object.entries(rest).map(field), ["Files", attached], ["Id", h("code", handoff_id)]]);
}

function moves(one, place) {
  const draft = draftName(place.id);
  // `seen` is how many events are on show, so that no later submission is approved unread. `creator` says where the
  // move goes if this node has no copy of the handoff, as with one that a supervised node shows.
  const given = { id: place.id, seen: one.events.length, person: personAt(place), creator: one.creator };
  const button = (move) =>
    h(
      LEADING.includes(move) ? "button.primary" : "button",
      { ...does("move", move, given), "data-once": "", key: move },
      LABELS[move] ?? capitalised(move),
    );
  const term = (name, label, placeholder) =>
    h("label", label, h("input", { placeholder, autocapitalize: "off", "data-draft": draft, "data-term": name, value: loadDraft(draft)?.[name] ?? "" }));
  return h(
    "section.moves",
    { "aria-label": "Moves" },
    h(
      "label",
      one.moves.includes("submit") ? "Proof for Submit, or a note" : "Note",
      h("textarea", { rows: 2, "data-note": draft }, loadDraft(draft)?.note),
    ),
    h("div.choices", one.moves.map(button)),
    // Whoever may cancel the work may also reassign it, and change its deadline until it is submitted.
    one.moves.includes("cancel") &&
      h(
        "details.terms",
        { key: "terms" },
        h("summary", "Reassign, or set a deadline"),
        term("to", "Reassign to", "bob@desk"),
        term("deadline", `Deadline (a time of day is that of ${session().node})`, "2h, tomorrow 9:00 or none"),
        h("div.line.wrap", button("reassign"), one.state !== "submitted" && button("update")),
      ),
  );
}

/** Says in whose name the moves are made. It stands without moves too, since another person may have some. */
function actor(one, place) {
  const person = personAt(place);
  if (!one.moves.length && session().persons.length < 2) return null;
  const forCreator = one.moves.filter((move) => FOR_CREATOR.includes(move));
  const which = forCreator.length < one.moves.length ? ` and ${forCreator.join(" or ")}` : "";
  const behalf = person && forCreator.length > 0 && [`,${which} on behalf of `, h("bdi", one.creator)];
  const become = (name) => href(place.name, place.id, { ...place.query, person: name });
  return h("p.note.actor", "You act as ", h("bdi", person ?? one.creator), behalf, ".", !place.isEmbedded && otherPersons(person, become));
}

function noMoves({ state, creator, pending, ended }) {
  const isStuck = state === "submitted" && !pending.length && !ended;
  return isStuck && h("p.note.part", "It cannot be approved or reopened from this node. That is up to ", h("bdi", creator), ".");
}

function history({ events, pending }) {
  const event = (each, isPending) =>
    h(
      "li",
      h(
        "div.line.wrap",
        each.person ? h("span", h("bdi", each.person), " for ", h("bdi", each.by)) : h("bdi", each.by),
        tag(each.move),
        h("bdi.cut", each.to && firstFew(each.to)),
        isPending ? tag("pending") : ago(each.time),
      ),
      each.note && h("div.text", { dir: "auto" }, each.note),
      each.changed && h("div.note", `Changed: ${each.changed.join(", ")}`),
      each.proof && h("pre.proof", revealed(each.proof)),
    );
  const list = h("ul.history", events.map((each) => event(each, false)), pending.map((each) => event(each, true)));
  return [h("h3.part", "History"), list];
}

document.addEventListener("input", ({ target: { dataset, value } }) => {
  const name = dataset.note ?? (dataset.term && dataset.draft);
  if (!name) return;
  const draft = { ...loadDraft(name), [dataset.term ?? "note"]: value };
  if (["note", ...TERMS.reassign].some((field) => draft[field])) saveDraft(name, draft);
  else dropDraft(name);
});

/** Makes each box of the form hold its draft, which is what a move sends. */
function showNote(draft) {
  for (const box of document.querySelectorAll("[data-note]")) if (box.dataset.note === draft) box.value = loadDraft(draft)?.note ?? "";
  for (const box of document.querySelectorAll("[data-term]")) if (box.dataset.draft === draft) box.value = loadDraft(draft)?.[box.dataset.term] ?? "";
}

watchDrafts(showNote);

handle({
  async move(move, given) {
    if (isMoving) return;
    isMoving = true;
    const draft = draftName(given.id);
    try {
      const typed = loadDraft(draft) ?? {};
      const terms = Object.fromEntries((TERMS[move] ?? []).map((name) => [name, typed[name]?.trim() || undefined]));
      const done = await waitingFor(call("move", { ...given, ...terms, move, [move === "submit" ? "proof" : "note"]: typed.note }));
      dropDraft(draft);
      showNote(draft);
      const outcome = done.pending ? `Your ${move} is on its way to the handoff’s home.` : `It is now ${done.state}.`;
      toast(done.yours === false ? done.warning : `${outcome} ${done.warning ?? ""}`);
    } catch (error) {
      toast(explain(error) + (error instanceof Refused ? "" : " The history will show whether it counted."));
    }
    isMoving = false;
    refresh();
  },
});
