// Starts a turn when mail comes, and reports what Copilot CLI has no hook for.
import { joinSession } from "@github/copilot-sdk/extension";

const session = await joinSession({});
const input = { sessionId: session.sessionId };
let hasFailed = false;

session.on(({ type, data, agentId }) => {
  if (agentId) return;
  if (type === "session.error") hasFailed = true;
  else if (type === "session.idle") {
    if (hasFailed || data?.aborted) hook(hasFailed ? "error" : "interrupt", input);
    hasFailed = false;
  }
});
watch(input, (prompt) => session.send({ prompt }));
