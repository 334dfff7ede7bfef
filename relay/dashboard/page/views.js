// Every view, in the order of the nav. router.js says what a view is.

import { devices } from "./devices.js";
import { conversation, handoff, node, space } from "./drawer.js";
import { inbox } from "./inbox.js";
import { overview } from "./overview.js";
import { search } from "./search.js";

export const VIEWS = [
  inbox,
  overview,
  search,
  devices,
  conversation,
  handoff,
  space,
  node,
];
