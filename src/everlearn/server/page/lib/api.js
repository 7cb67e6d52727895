// Calls to the server. Addresses are relative, so the page also works below a proxy's prefix.

/** The server's refusal. With a `status` of 0, it did not answer at all. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status
   * @param {{code?: string, names?: string[]}} [details]
   */
  constructor(message, status, { code = "", names = [] } = {}) {
    super(message);
    this.status = status;
    this.code = code;
    this.names = names;
  }

  /** Whether the same request may succeed later. */
  get temporary() {
    return this.status === 0 || this.status === 408 || this.status === 429 || this.status >= 500;
  }
}

/**
 * @param {string} path
 * @param {Query} query
 */
export function address(path, query = {}) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== null) parameters.set(name, String(value));
  }
  return parameters.size ? `${path}?${parameters}` : path;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body] A Blob, a FormData, or a value to send as JSON.
 * @param {{key?: string, signal?: AbortSignal}} [more] Requests with one key act only once.
 * @returns {Promise<any>} JSON, or else a Blob.
 */
export async function request(method, path, body, { key, signal } = {}) {
  const headers = new Headers(key ? { "Idempotency-Key": key } : {});
  /** @type {RequestInit} */
  const options = { method, headers, signal };
  if (body instanceof Blob || body instanceof FormData) {
    options.body = body;
  } else if (body) {
    options.body = JSON.stringify(body);
    headers.set("Content-Type", "application/json");
  }
  let response;
  let answer;
  try {
    response = await fetch(path, options);
    const isJson = response.headers.get("Content-Type") === "application/json";
    answer = await (isJson ? response.json() : response.blob());
  } catch {
    throw new Refusal("The server does not answer.", 0);
  }
  if (response.ok) return answer;
  if (response.status === 401) location.reload(); // which shows the form to sign in
  const message = answer.error ?? `The server answered ${response.status}.`;
  throw new Refusal(message, response.status, answer);
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

export function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID needs HTTPS
}
