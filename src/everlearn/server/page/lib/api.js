// Calls to the server. Addresses are relative, so the page also works below a proxy's prefix.

/** `body` is a Blob, a FormData, or a value to send as JSON. A refusal throws its message. */
export async function request(method, path, { query = {}, body } = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const options = { method, body };
  if (body && !(body instanceof Blob || body instanceof FormData)) {
    Object.assign(options, { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  }
  const response = await fetch(given.length ? `${path}?${new URLSearchParams(given)}` : path, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) location.reload();
  const isJson = response.headers.get("Content-Type") === "application/json";
  const value = await (isJson ? response.json() : response.blob());
  if (!response.ok) throw new Error(value.error ?? `The server answered ${response.status}.`);
  return value;
}

export const get = (path, query) => request("GET", path, { query });

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Returns a function that calls `load` when its key is new: one call at a time, for the last key. */
export function loader(load) {
  let wanted;
  let loaded;
  let running = false;
  return async (key) => {
    wanted = key;
    if (running) return;
    running = true;
    try {
      while (loaded !== wanted) await load((loaded = wanted));
    } finally {
      running = false;
    }
  };
}
