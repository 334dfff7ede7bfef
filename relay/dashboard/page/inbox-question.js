// A question's choices, its deadline and its outcome. The relay decides which answer counts; the page only says so.

import { does, h, handle } from "./dom.js";
import { newKey } from "./drafts.js";
import { announce, icon, spoken } from "./inbox-parts.js";
import { prose } from "./markdown.js";
import { Refused, call, explain, now, session } from "./relay.js";
import { refresh } from "./router.js";
import { toast, waitingFor } from "./toast.js";

const UNITS = [["d", 86400], ["h", 3600], ["min", 60]];

/** What to tell the person, by the code with which the relay refuses an answer. */
export const TOO_LATE = {
  already_answered: "This question has been answered already. Nothing was changed.",
  question_closed: "This question is closed, so it is too late to answer. Nothing was changed.",
};

let lastTap = Promise.resolve();

export const isOpen = (message) => message.question?.state === "open";

/** The choices stay when it closes, so that nothing else takes their place under a finger that taps twice. */
export function question(message, person) {
  const { id, question: asked } = message;
  const button = (choice) => {
    const isChosen = asked.state === "answered" && asked.answer === choice;
    const attributes = { ...does("choose", person, id, choice), key: choice, "aria-disabled": !isOpen(message) && "true" };
    return h(isChosen ? "button.chosen" : "button", attributes, h("bdi", prose(choice)), isChosen && [icon("done"), spoken(" (chosen)")]);
  };
  return h(
    isOpen(message) ? "div.question.asking" : "div.question",
    h("div.answers", { role: "group", "aria-label": "Choices" }, asked.choices.map(button)),
    h(
      "div.standing",
      h("p.outcome", outcome(asked, person)),
      isOpen(message) && [
        h("button.quiet", { ...does("thread", "write", id), key: "write" }, "Other answer"),
        h("button.quiet", { ...does("dismiss", person, id), key: "dismiss" }, "Dismiss"),
      ],
    ),
  );
}

function outcome({ state, deadline, answer, answered_by: by, reason }, person) {
  const date = new Date(deadline * 1000);
  const time = (words) => h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, words);
  if (state === "open") return time(`${timeLeft(deadline - now())} left`);
  if (state === "dismissed") return "You dismissed it without an answer.";
  if (state === "withdrawn") return ["Withdrawn: ", h("bdi", reason)];
  if (state === "expired") return ["Expired without an answer on ", time(date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" }))];
  if (!by) return reason;
  return [[person, `${person}@${session().node}`].includes(by) ? "You" : h("bdi", by), " answered: ", h("bdi", answer)];
}

function timeLeft(seconds) {
  const [unit, length] = UNITS.find((entry) => seconds >= 2 * entry[1]) ?? ["s", 1];
  return `${Math.max(Math.floor(seconds / length), 0)} ${unit}`;
}

/** Taps take turns, so that the first is the one that counts. */
function tap(action, given, done) {
  lastTap = lastTap.then(async () => {
    try {
      const { warning } = await waitingFor(call(action, given));
      announce(done);
      if (warning) toast(warning);
    } catch (error) {
      const doubt = " It may or may not be stored. Trying again is safe, since only one answer counts.";
      toast(TOO_LATE[error.code] ?? explain(error) + (error instanceof Refused ? "" : doubt));
    }
    refresh();
  });
}

handle({
  // A browser repeats a request whose connection breaks. Without a key, that would read as a second answer.
  choose: (person, id, choice) => tap("inbox-send", { person, answers: id, body: choice, idempotency_key: newKey() }, `You answered: ${choice}`),
  dismiss: (person, id) => tap("inbox-dismiss", { person, id }, "Dismissed."),
});
