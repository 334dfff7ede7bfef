// Taking a draft's files to the relay, a part at a time. An upload that was cut goes on where it stopped.

import { Refused, authorization, call } from "./relay.js";

// The relay gives up on a request that is slower than this.
const PART_TIMEOUT_MS = 300_000;

/** The chosen files by their description. A reload loses them, since a browser lets no page open a file by itself. */
const chosen = new Map();

/** Keeps a chosen file, and returns what a draft and the relay know it by. */
export function describe(file) {
  const described = { name: file.name, size: file.size, modified: file.lastModified };
  chosen.set(JSON.stringify(described), file);
  return described;
}

export const release = (files) => files.forEach((described) => chosen.delete(JSON.stringify(described)));

/** Uploads what the relay lacks of the described files. It calls `progress` with the bytes done, and in all. */
export async function upload(files, progress, signal) {
  const { upload: id, received, part_bytes: partBytes } = await call("inbox-begin-upload", { files }, signal);
  const total = files.reduce((sum, { size }) => sum + size, 0);
  let done = received.reduce((sum, bytes) => sum + bytes, 0);
  progress(done, total);
  for (const [index, described] of files.entries()) {
    for (let offset = received[index]; offset < described.size; offset += partBytes) {
      const part = await readPart(described, offset, partBytes);
      await post(`uploads/${id}/${index}/${offset}`, part, (sent) => progress(done + sent, total), signal);
      done += part.byteLength;
    }
  }
  progress(total, total);
}

async function readPart(described, offset, bytes) {
  try {
    return await chosen.get(JSON.stringify(described)).slice(offset, offset + bytes).arrayBuffer();
  } catch {
    throw new Refused({ message: `“${described.name}” can no longer be read, after a reload or a change. Attach it again.` });
  }
}

// Not fetch(), which tells nothing of how far a request has come
function post(url, part, progress, signal) {
  return new Promise((resolve, reject) => {
    if (signal.aborted) throw signal.reason;
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json", timeout: PART_TIMEOUT_MS });
    const abort = () => request.abort();
    signal.addEventListener("abort", abort);
    request.upload.addEventListener("progress", ({ loaded }) => progress(loaded));
    request.addEventListener("loadend", () => {
      signal.removeEventListener("abort", abort);
      if (request.status === 200) resolve();
      else reject(request.response?.error ? new Refused(request.response) : new Error(`HTTP ${request.status}`));
    });
    request.open("POST", url);
    request.setRequestHeader("authorization", authorization().authorization);
    request.send(part);
  });
}
