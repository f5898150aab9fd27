// Calls to the pipeline. Paths are relative, so that a proxy can serve all this under a prefix.

const KEY = "covary-token";

/** `status` is 0 if nothing answered. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export const get = (path) => call(path, {}, 8);

// The first score waits for a model to load.
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) }, 120);

async function call(path, options, seconds) {
  const headers = { "content-type": "application/json" };
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  let reply, body;
  try {
    reply = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(1000 * seconds) });
    body = await reply.json();
  } catch {
    throw new Failure(reply?.status ?? 0, reply ? `HTTP ${reply.status}, not JSON` : "no answer");
  }
  if (!reply.ok) throw new Failure(reply.status, String(body?.detail ?? `HTTP ${reply.status}`));
  return body;
}
