// Short notices that go away by themselves.

import { $, show } from "./dom.js";

const TOAST_MS = 6000;
const SLOW_MS = 500;
const WAITING = "Sending…";

let end = null;

/** Shows a notice, inside the topmost dialog if one is open, since that covers the page. */
export function toast(text) {
  ([$("composer"), $("drawer")].find((dialog) => dialog.open) ?? document.body).append($("toast"));
  show($("toast"), text);
  clearTimeout(end);
  end = setTimeout(() => show($("toast")), TOAST_MS + 40 * text.length);
}

/** Gives the result of a call. If that is slow to come, it says meanwhile that the button was pressed. */
export async function waitingFor(call) {
  const timer = setTimeout(toast, SLOW_MS, WAITING);
  try {
    return await call;
  } finally {
    clearTimeout(timer);
    if ($("toast").textContent === WAITING) show($("toast"));
  }
}
