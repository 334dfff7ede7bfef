// One space: its members, its notes and its latest posts.

import { isOwnName } from "./composer.js";
import { does, h, handle, show } from "./dom.js";
import { loadDetail, text, unfold } from "./message.js";
import { ago, dot, empty, facts, route, tag } from "./parts.js";
import { session } from "./relay.js";
import { href } from "./router.js";

export const space = {
  name: "space",
  panel: true,
  load: loadDetail,
  draw(root, { space: name, members, invited, notes, posts, earlier, at_limit }) {
    const here = members.filter((one) => one.address.endsWith(`@${session().node}`)).map((one) => one.agent_id);
    const from = here.find(isOwnName) ?? here[0];
    const more = at_limit
      ? h("p.more", `These are the latest ${posts.length}. Search finds earlier ones.`)
      : h("button.small.paging", does("earlierPosts"), "Earlier posts");
    show(
      root,
      h("h3.part", "Members"),
      h("ul.members", members.map(member)),
      facts([["Invited", invited.join(", ")]]),
      notes.length > 0 && h("h3.part", "Notes"),
      notes.map(note),
      h("h3.part.line", "Latest posts", h("button.small", does("compose", { from, to: name }), "Post")),
      earlier && more,
      posts.length ? posts.map(post) : empty("No posts yet"),
    );
    return name;
  },
};

function member(one) {
  return h(
    "li",
    { key: one.address },
    h(
      "div.line",
      dot(one.presence),
      h("bdi.cut", one.address),
      [one.role === "owner" && "owner", one.guest && "guest"].map((word) => word && tag(word)),
      ago(one.last_active),
    ),
    h("div.text.note", [...one.seats.map((seat) => `seat ${seat}`), one.state, one.current_task].filter(Boolean).join(" · ")),
  );
}

function note(one) {
  return h(
    "article.message",
    { key: one.id },
    h("div.line", h("bdi.cut", one.note), tag(`version ${one.version}`), h("bdi.cut", one.by), one.guest && tag("guest"), ago(one.time)),
    text(one),
  );
}

function post(one) {
  return h(
    "article.message",
    { key: one.id },
    h("div.line", route(one), one.earlier && tag("the home's copy"), one.partial && tag("in part"), ago(one.timestamp)),
    one.subject && h("h3", h("bdi", one.subject)),
    text(one),
    one.has_files > 0 && h("a.button.small", { href: href("conversation", one.conversation_id, { at: one.id }) }, "Show its files"),
  );
}

handle({ earlierPosts: () => unfold(({ pages = 1 }) => ({ pages: pages + 1 })) });
