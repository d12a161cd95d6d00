// Requests to the service. Addresses are relative, so that the page works behind any path prefix.

const MOST_TRIES = 4;
// Services behind different prefixes share one origin, and so one storage.
const TOKEN_KEY = `mapgen token ${location.pathname}`;

export let token = withStorage((storage) => storage.getItem(TOKEN_KEY));

export class ApiError extends Error {
  constructor(status, body) {
    const plain = { 0: "The server cannot be reached.", 401: "Sign in to go on." }[status];
    super(plain ?? body?.detail ?? `The server answered ${status}.`);
    this.status = status;
  }
}

/** The token is kept until the tab closes. Null forgets it. */
export function useToken(given) {
  token = given;
  withStorage((storage) => (given ? storage.setItem(TOKEN_KEY, given) : storage.removeItem(TOKEN_KEY)));
}

export const getJson = (address, signal) => send(address, { signal }, "json");
export const getBlob = (address, signal) => send(address, { signal }, "blob");

export function postJson(address, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return send(address, { method: "POST", headers, body: JSON.stringify(body) }, "json");
}

/** Map a file. This is an XMLHttpRequest because fetch cannot tell how much has been sent. */
export function predict(file, onSent) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", "v1/predict?picture=true");
    request.responseType = "json";
    for (const header of Object.entries(authorization())) request.setRequestHeader(...header);
    request.upload.onprogress = (event) => onSent(event.loaded / event.total);
    request.onloadend = () =>
      request.status === 200 && request.response
        ? resolve(request.response)
        : reject(new ApiError(request.status, request.response));
    const form = new FormData();
    form.append("image", file);
    request.send(form);
  });
}

/** Fetch an address, and wait out a full queue. */
async function send(address, options, form) {
  const unreachable = () => Promise.reject(new ApiError(0));
  for (let tries = 1; ; tries++) {
    const headers = { ...options.headers, ...authorization() };
    const reply = await fetch(address, { ...options, headers }).catch(unreachable);
    if (reply.ok) return reply[form]().catch(unreachable);
    if (reply.status !== 503 || tries === MOST_TRIES) {
      throw new ApiError(reply.status, await reply.json().catch(() => null));
    }
    await new Promise((wake) => setTimeout(wake, 1000 * (Number(reply.headers.get("Retry-After")) || 1)));
  }
}

function authorization() {
  return token ? { Authorization: `Bearer ${token}` } : {};
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // the browser blocks storage, so a reload will ask again
  }
}
