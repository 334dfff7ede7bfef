// What the page keeps in the browser. It is shared by tabs and outlasts a restart.

// A key has the path in it, since several relays may share one origin behind a proxy.
const PREFIX = `agent-comm ${location.pathname} `;
// A browser may forbid storage, or have no room. What it will not keep lasts until a reload.
const unsaved = new Map();

export function load(key) {
  if (unsaved.has(key)) return unsaved.get(key);
  try {
    return JSON.parse(localStorage.getItem(PREFIX + key));
  } catch {
    return null;
  }
}

/** Stores a JSON value, or removes the key for null. Tells whether the browser has kept it. */
export function save(key, value) {
  try {
    if (value == null) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, JSON.stringify(value));
    unsaved.delete(key);
    return true;
  } catch {
    unsaved.set(key, value);
    return false;
  }
}

/** Calls `changed` with the earlier value whenever another tab stores or removes the key. */
export function watch(key, changed) {
  addEventListener("storage", (event) => (event.key === PREFIX + key || event.key === null) && changed(JSON.parse(event.oldValue)));
}

// Release 0.3 kept the token in one tab's own storage. A tab that was open through the upgrade stays signed in.
try {
  const key = PREFIX.trimEnd();
  if (sessionStorage.getItem(key) && !load("token")) save("token", sessionStorage.getItem(key));
  sessionStorage.removeItem(key);
} catch {
  // Storage is forbidden, so nothing was kept there.
}
