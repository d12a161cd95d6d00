// The connection to the service: signing in, and following its TileJSON.

import { getJson, token, useToken } from "./api.js";
import { byId } from "./dom.js";
import { askForToken, clearError, showError } from "./errors.js";
import { map } from "./map.js";

export let service; // the TileJSON
let latestRequest = 0;

export async function connect() {
  try {
    await readService();
  } catch (error) {
    if (error.status !== 401) return showError(error, "session");
    if (token) showError(new Error("That token was not accepted. Check it and try again."), "session");
    useToken(null);
    byId("sign-out").hidden = true;
    return askForToken();
  }
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = !token;
  byId("token").value = "";
  clearError("session");
}

/** Notice a replaced map or a new decision. A failure is left for the tiles to report. */
export function followService() {
  if (service) return readService().catch(() => {});
  if (byId("sign-in").hidden) return connect();
}

async function readService() {
  const request = ++latestRequest;
  const latest = await getJson("v1/tilejson.json");
  const overtaken = service && request !== latestRequest;
  if (overtaken || JSON.stringify(latest) === JSON.stringify(service)) return;
  const earlier = service;
  service = latest;
  map.fire("service", { earlier });
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
  byId("error").hidden = true;
  connect();
});
byId("sign-out").addEventListener("click", () => {
  useToken(null);
  location.reload();
});
map.on("moveend", () => service && followService());
for (const type of ["focus", "online"]) window.addEventListener(type, followService);
