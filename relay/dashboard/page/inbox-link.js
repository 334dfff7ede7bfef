// #/mail/NUMBER leads on to the thread of that message. A notification links here when it may not name the thread.

import { call } from "./relay.js";
import { go, href } from "./router.js";

export const mail = {
  name: "mail",
  still: true,
  load: ({ id }, signal) => call("inbox-linked-thread", { number: id }, signal),
  draw(root, { id }) {
    go(href("inbox", id), { replace: true });
    return "Inbox";
  },
};
