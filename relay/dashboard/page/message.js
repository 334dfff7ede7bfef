// What a conversation and a space have in common: how they load, and how they show a message's text.

import { does, h, handle } from "./dom.js";
import { markdown } from "./markdown.js";
import { readLatest } from "./relay.js";
import { current, refresh } from "./router.js";

/** Reads the thing that a place names, with whatever the reader has unfolded there. */
export function loadDetail({ name, id, state }, signal, given = {}) {
  const { whole, pages, files_of, first_file } = state;
  return readLatest(state, "detail", { kind: name, id, whole, pages, files_of, first_file, ...given }, signal);
}

/** Changes the state of the view on top, which is the drawer's or else the page's, and loads it again. */
export function unfold(change) {
  const { state } = current("panel") ?? current();
  Object.assign(state, change(state));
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
