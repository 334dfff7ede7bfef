// Reports turns and prompts, and adds the brief and announcements to what the model reads.
export const AgentComm = async ({ client, directory }) => {
  // `opencode run` and `opencode serve` have no window.
  if (!/tui[\\/]worker\.js$/.test(process.argv[1] ?? "")) return {};
  const endings = new Map();
  let current;
  let queue = Promise.resolve();

  // Events are not awaited, so hooks take turns here to stay in order.
  const run = (event, session_id, more) => (queue = queue.then(() => hook(event, { session_id, cwd: directory, ...more })));
  const info = async (id) => (await client.session.get({ path: { id } })).data ?? {};

  async function endTurn(id) {
    // A turn that was cut off is reported as idle twice.
    const event = endings.get(id);
    if (!endings.delete(id) || id !== current) return;
    const { reason } = await run(event, id);
    if (!reason) return;
    const { agent, model } = await info(id);
    const chosen = model && { providerID: model.providerID, modelID: model.id };
    const body = { agent, model: chosen, variant: model?.variant, parts: [{ type: "text", text: reason }] };
    await client.session.promptAsync({ path: { id }, body });
  }

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      if ((await info(sessionID)).parentID) return;
      const isNew = sessionID !== current;
      current = sessionID;
      endings.set(sessionID, "stop");
      for (const event of isNew ? ["start", "prompt"] : ["prompt"]) {
        const text = (await run(event, sessionID)).additionalContext;
        const id = `prt_${message.id.slice(4)}${event}`;
        if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
      }
    },
    "tool.execute.after": async ({ sessionID }, result) => {
      const text = (await run("tool", current, sessionID === current ? {} : { agent_id: sessionID })).additionalContext;
      if (text && Array.isArray(result.content)) result.content.push({ type: "text", text });
      else if (text) result.output += `\n\n${text}`;
    },
    event: async ({ event: { type, properties } }) => {
      const id = properties?.sessionID;
      if (type === "permission.asked" || type === "question.asked") await run("permission", current);
      else if (/^(permission|question)\.(replied|rejected)$/.test(type)) await run("unblock", current);
      else if (type === "session.compacted" && id === current) await run("compact", id);
      else if (type === "session.idle") await endTurn(id);
      else if (type === "session.error" && endings.has(id)) {
        endings.set(id, properties.error?.name === "MessageAbortedError" ? "interrupt" : "error");
      }
    },
  };
};
