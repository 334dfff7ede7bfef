// One handoff: its terms, the moves that can be made here, and its whole history. Any view can link to it, with
// href("handoff", id). If this node may have no copy of it, add { creator: ADDRESS }: a person can then still move it.
// To embed it, call its load() and draw() with an element and a place of your own: { name: "handoff", id, query, state }.

import { does, h, handle, show } from "./dom.js";
import { dropDraft, loadDraft, saveDraft } from "./drafts.js";
import { revealed } from "./markdown.js";
import { loadDetail } from "./message.js";
import { ago, capitalised, empty, facts, tag } from "./parts.js";
import { Refused, call, explain, session } from "./relay.js";
import { href, refresh } from "./router.js";
import * as storage from "./storage.js";
import { toast } from "./toast.js";

const FOR_CREATOR = ["approve", "reopen", "cancel"];
const LEADING = ["approve", "accept", "submit"];

const draftName = (id) => `handoff ${id}`;

let isMoving = false;

/** Who moves it: the person that ?person= names, or whose inbox was shown last, or the first. Without one, nobody. */
function personAt({ query }) {
  const names = session().persons.map((each) => each.name);
  return query.person ?? names.find((name) => name === storage.load("person")) ?? names[0];
}

export const handoff = {
  name: "handoff",
  panel: true,
  async load(place, signal) {
    try {
      return await loadDetail(place, signal, { person: personAt(place) });
    } catch (error) {
      if (error.code === "unknown_handoff" && place.query.creator && personAt(place)) return null;
      throw error;
    }
  },
  draw(root, one, place) {
    if (one) show(root, summary(one), one.moves.length ? moves(one, place) : noMoves(one), terms(one), history(one));
    else show(root, unseen(place));
    return one?.baton.objective ?? "Handoff";
  },
};

function unseen(place) {
  const { creator } = place.query;
  const why = empty("This node has no copy of the handoff", "Your move is sent to the node of ", h("bdi", creator), ".");
  return [why, moves({ creator, moves: FOR_CREATOR }, place)];
}

function summary(one) {
  return [
    facts([
      ["State", [tag(one.state), one.pending.length > 0 && [" ", tag("pending")]]],
      ["Ended", one.ended],
      ["Owner", one.owner],
      ["Offered to", one.offered_to.join(", ")],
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
  const person = personAt(place);
  const draft = draftName(place.id);
  // `seen` is how many events are on show, so that no later submission is approved unread.
  const given = { id: place.id, seen: one.events?.length, person, creator: place.query.creator };
  const button = (move) =>
    h(
      LEADING.includes(move) ? "button.primary" : "button",
      { ...does("move", move, given), "data-once": "", key: move },
      // "Cancel" alone would read as leaving the form.
      move === "cancel" ? "Cancel the work" : capitalised(move),
    );
  const others = session().persons.map((each) => each.name).filter((name) => name !== person);
  const become = (name) => [" ", h("a", { href: href(place.name, place.id, { ...place.query, person: name }) }, `I am ${name}`)];
  const behalf = one.moves.some((move) => FOR_CREATOR.includes(move)) && person && [", on behalf of ", h("bdi", one.creator)];
  return h(
    "section.moves",
    { "aria-label": "Moves" },
    h(
      "label",
      one.moves.includes("submit") ? "Proof for Submit, or a note" : "Note",
      h("textarea", { rows: 2, "data-note": draft }, loadDraft(draft)?.note),
    ),
    h("div.choices", one.moves.map(button)),
    h("p.note", "You act as ", h("bdi", person ?? one.creator), behalf, ".", others.map(become)),
  );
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
        h("bdi.cut", each.to?.join(", ")),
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
  if (dataset.note && value) saveDraft(dataset.note, { note: value });
  else if (dataset.note) dropDraft(dataset.note);
});

handle({
  async move(move, given) {
    if (isMoving) return;
    isMoving = true;
    const draft = draftName(given.id);
    try {
      const done = await call("move", { ...given, move, [move === "submit" ? "proof" : "note"]: loadDraft(draft)?.note });
      dropDraft(draft);
      for (const box of document.querySelectorAll("[data-note]")) if (box.dataset.note === draft) box.value = "";
      toast(`${done.pending ? `Your ${move} is on its way to the handoff’s home.` : `It is now ${done.state}.`} ${done.warning ?? ""}`);
    } catch (error) {
      toast(explain(error) + (error instanceof Refused ? "" : " The history will show whether it counted."));
    }
    isMoving = false;
    refresh();
  },
});
