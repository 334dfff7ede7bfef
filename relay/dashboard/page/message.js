// What a conversation and a space have in common: how they load, and how they show a message's text.

import { does, h, handle } from "./dom.js";
import { markdown } from "./markdown.js";
import { readLatest } from "./relay.js";
import { current, refresh } from "./router.js";

/** Reads the thing that a place names. `state.asked` has what the reader has unfolded there. */
export function loadDetail({ name, id, state }, signal, given = {}) {
  return readLatest(state, "detail", { kind: name, id, ...given, ...state.asked }, signal);
}

/** Asks for more of what is on top: the drawer's view, or else the page's. */
export function unfold(more) {
  const { state } = current("panel") ?? current();
  state.asked = { ...state.asked, ...more(state.asked ?? {}) };
  return refresh();
}

export function text({ id, body, cut }) {
  return [markdown(body), cut && h("button.small", { ...does("whole", id), key: "whole" }, "Show all of it")];
}

handle({
  /** Lists one message's files from the one at `first`. */
  files: (id, first) => unfold(() => ({ files_of: id, first_file: first })),
  whole: (id) => unfold(({ whole = [] }) => ({ whole: [...whole, id] })),
});
