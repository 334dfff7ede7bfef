// Short notices that go away by themselves.

import { $, show } from "./dom.js";

const TOAST_MS = 6000;

let end = null;

/** Shows a notice, inside the topmost dialog if one is open, since that covers the page. */
export function toast(text) {
  ([$("composer"), $("drawer")].find((dialog) => dialog.open) ?? document.body).append($("toast"));
  show($("toast"), text);
  clearTimeout(end);
  end = setTimeout(() => show($("toast")), TOAST_MS + 40 * text.length);
}
