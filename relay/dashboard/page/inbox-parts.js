// What the inbox's list, thread and composer share.

import { h, show } from "./dom.js";
import { session } from "./relay.js";
import { href } from "./router.js";

const ICONS = {
  back: "M15 5l-7 7 7 7",
  write: "M12 5v14M5 12h14",
  attach: "M16.5 8v8.5a4.5 4.5 0 0 1-9 0V6.5a3 3 0 0 1 6 0V16a1.5 1.5 0 0 1-3 0V8",
  send: "M12 19V5M6 11l6-6 6 6",
  remove: "M7 7l10 10M17 7L7 17",
  done: "M5 12.5l4.5 4.5L19 7.5",
};

/** Read out by screen readers, and not seen. */
export const announcer = h("p.spoken", { role: "status" });
export const announce = (text) => show(announcer, text);
export const spoken = (text) => h("span.spoken", text);

export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** The URL of the list, or of the thread `id`, for this person and on the same page of the list. */
export function linkTo(place, person, id = null, query = {}) {
  return href("inbox", id, { as: session().persons.length > 1 ? person : null, after: place.query.after, ...query });
}

/** A disc with an address's first letter, in a colour that stays the same for that address. */
export function avatar(address) {
  const letters = [...address];
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7);
  return h("span.avatar", { "aria-hidden": "true", style: `--hue: ${hue}` }, letters[0].toUpperCase());
}

export function backLink(url) {
  return h("a.round.back", { href: url, "aria-label": "Back to the inbox" }, icon("back"));
}
