// Requests to the service. Addresses are relative, so that the page works behind any path prefix.

const MOST_TRIES = 4;
let authorization = {};

export class ApiError extends Error {
  constructor(status, body) {
    super(body?.detail ?? (status ? `The server answered ${status}.` : "The server cannot be reached."));
    this.status = status;
  }
}

export function useToken(token) {
  authorization = { Authorization: `Bearer ${token}` };
}

/** Fetch an address, and wait out a full queue. */
export async function get(address, signal) {
  for (let tries = 1; ; tries++) {
    const reply = await fetch(address, { headers: authorization, signal }).catch(() => {
      throw new ApiError(0);
    });
    if (reply.ok) return reply;
    if (reply.status !== 503 || tries === MOST_TRIES) {
      throw new ApiError(reply.status, await reply.json().catch(() => null));
    }
    await new Promise((wake) => setTimeout(wake, 1000 * (Number(reply.headers.get("Retry-After")) || 1)));
  }
}

/** Map a file. This is an XMLHttpRequest because fetch cannot tell how much has been sent. */
export function predict(file, onSent) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", "v1/predict");
    request.responseType = "json";
    for (const header of Object.entries(authorization)) request.setRequestHeader(...header);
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
