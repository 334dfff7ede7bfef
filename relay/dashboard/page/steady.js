// Keeping what is on the screen in its place while mail arrives, and not acting on a tap where that was impossible.

import { toast } from "./toast.js";

/** The groups of buttons that decide something with one tap. */
export const BUTTONS = ".asking, .moves .choices";
// A button that an update has just moved, or put there, is not the one that a finger was on its way to.
const SETTLE_MS = 700;

const top = (element) => element.getBoundingClientRect().top;

/** The elements that match `selector` and can be seen in a box that scrolls. */
export function inSight(box, selector) {
  const frame = box.getBoundingClientRect();
  return [...box.querySelectorAll(selector)].filter((element) => {
    const edges = element.getBoundingClientRect();
    return edges.bottom > frame.top && edges.top < frame.bottom;
  });
}

/** Runs `change`, and then scrolls the box so that most of the `anchors` stand where they stood. */
export function keepingPlace(box, anchors, change) {
  const before = anchors.map(top);
  change();
  const moves = anchors.flatMap((element, index) => (element.isConnected ? [Math.round(top(element) - before[index])] : []));
  const count = (move) => moves.filter((each) => each === move).length;
  const usual = moves.sort((one, other) => count(other) - count(one))[0];
  // Setting it, even to what it is, would stop a finger's fling.
  if (usual) box.scrollTop += usual;
}

/** Fades a group of buttons in, during which they take no tap. */
export const settle = (group) => group.animate({ opacity: [0.45, 1] }, SETTLE_MS);

/** Runs a redraw, and lets each group of buttons settle that it moved, added or gave another effect. */
export function watchingButtons(box, redraw) {
  const describe = (group) => [group, { top: top(group), buttons: [...group.querySelectorAll("button")].map((each) => each.dataset.with).join() }];
  const look = () => new Map([...box.querySelectorAll(BUTTONS)].map(describe));
  const before = look();
  redraw();
  for (const [group, now] of look()) {
    const was = before.get(group);
    if (was?.buttons !== now.buttons || Math.abs(now.top - was.top) >= 4) settle(group);
  }
}

// This runs before the handlers of dom.js. A click that a key made has no `detail`, and cannot have missed.
addEventListener(
  "click",
  (event) => {
    if (!event.detail || !event.target.closest("button")?.closest(BUTTONS)?.getAnimations().length) return;
    event.stopPropagation();
    toast("The buttons had just moved, so nothing was sent. Look again, and tap again.");
  },
  true,
);
