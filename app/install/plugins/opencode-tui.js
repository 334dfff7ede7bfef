// Starts a turn when mail comes. Only a plugin of the terminal interface knows which session the window shows.
export default {
  id: "agent-comm",
  tui: async (api) => {
    let shown;
    let watching;

    async function send(text) {
      let sessionID = shown;
      if (!sessionID) {
        sessionID = (await api.client.session.create({})).data.id;
        api.route.navigate("session", { sessionID });
      }
      // Without these, a session in Plan mode would go on in Build mode.
      const { agent, model } = (await api.client.session.get({ sessionID })).data;
      const chosen = model && { providerID: model.providerID, modelID: model.id };
      const parts = [{ type: "text", text }];
      await api.client.session.promptAsync({ sessionID, agent, model: chosen, variant: model?.variant, parts });
    }

    async function follow() {
      const id = api.route.current.params?.sessionID;
      const session = id && (id === shown ? { id } : (await api.client.session.get({ sessionID: id })).data);
      // While a subagent's session is shown, the window's mail is still its parent's.
      if ((id && (!session || session.parentID)) || (watching && id === shown)) return;
      shown = id;
      watching?.abort();
      watching = new AbortController();
      watch({ session_id: id, source: "resume" }, send, watching.signal);
    }

    const timer = setInterval(() => follow().catch(() => {}), 500);
    api.lifecycle.onDispose(() => {
      clearInterval(timer);
      watching?.abort();
    });
  },
};
