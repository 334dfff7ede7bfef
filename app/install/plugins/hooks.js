import { spawn } from "node:child_process";

/** Runs `agent-comm hook EVENT`, and gives the JSON that it printed. A hook that fails has nothing to say. */
function hook(event, input, signal) {
  return new Promise((resolve) => {
    const [program, ...words] = [...PROGRAM, "hook", event, ...OPTIONS];
    const child = spawn(program, words, { stdio: ["pipe", "pipe", "ignore"], signal, windowsHide: true });
    let output = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    child.stdin.on("error", () => {}).end(JSON.stringify(input));
    child.on("error", () => resolve({}));
    child.on("close", () => {
      try {
        resolve(JSON.parse(output));
      } catch {
        resolve({});
      }
    });
  });
}

/** Passes each wake to `send`, until `signal` is aborted. */
async function watch(input, send, signal) {
  while (!signal?.aborted) {
    const { reason } = await hook("idle", input, signal);
    // `source` binds the window to its conversation, which is needed once.
    input = { ...input, source: undefined };
    if (reason) await send(reason).catch(() => hook("error", input));
    else if (!signal?.aborted) await new Promise((resolve) => setTimeout(resolve, 5000).unref());
  }
}
