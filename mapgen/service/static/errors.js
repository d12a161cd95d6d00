// The error that is shown over the map, where no screen is too small to see it.

import { token } from "./api.js";
import { byId } from "./dom.js";

let shownTopic;

/** The topic lets its owner take the error away once it is mended. */
export function showError(error, topic) {
  shownTopic = topic;
  byId("error-text").textContent = error.message;
  byId("error").hidden = false;
  if (error.status === 401 || (error.status === 403 && token)) askForToken();
}

export function clearError(topic) {
  if (topic === shownTopic) byId("error").hidden = true;
}

export function askForToken() {
  byId("sign-in").hidden = false;
  byId("token").focus();
}

byId("dismiss").addEventListener("click", () => clearError(shownTopic));
