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

export const get = (path, seconds = 8) => call(path, {}, seconds);

// The first score waits for a model to load.
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) }, 120);

/** Saves the reply as a file, and gives its headers. A plain link could not send the token. */
export async function download(path, name) {
  const reply = await send(path, {}, 600);
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(await reply.blob()), download: name }).click();
  URL.revokeObjectURL(link.href);
  return reply.headers;
}

const call = async (...request) => json(await send(...request));

async function send(path, options, seconds) {
  const headers = { "content-type": "application/json" };
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  const signal = AbortSignal.timeout(1000 * seconds);
  const reply = await fetch(path, { ...options, headers, signal }).catch(() => {
    throw new Failure(0, "no answer");
  });
  if (reply.ok) return reply;
  throw new Failure(reply.status, String((await json(reply))?.detail ?? `HTTP ${reply.status}`));
}

const json = (reply) =>
  reply.json().catch(() => {
    throw new Failure(reply.status, `HTTP ${reply.status}, not JSON`);
  });
