// Every view, in the order of the nav. router.js says what a view is.

import { conversation } from "./conversation.js";
import { devices } from "./devices.js";
import { handoff } from "./handoff.js";
import { mail } from "./inbox-link.js";
import { inbox } from "./inbox.js";
import { conversations, queue } from "./listings.js";
import { node } from "./node.js";
import { overview } from "./overview.js";
import { pools } from "./pools.js";
import { search } from "./search.js";
import { space } from "./space.js";
import { nodes } from "./supervised-lists.js";
import { nodesConversation, nodesHandoff } from "./supervised-panels.js";

export const VIEWS = [
  inbox,
  mail,
  overview,
  pools,
  search,
  nodes,
  devices,
  conversations,
  conversation,
  queue,
  handoff,
  space,
  node,
  nodesConversation,
  nodesHandoff,
];
