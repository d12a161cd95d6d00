// The bar under the map: what is being reviewed, and which actions are open.

import { beforeMap } from "./before-map.js";
import { byId, number } from "./dom.js";
import { featureBounds } from "./geometry.js";
import { CLOSE_ZOOM, map, showBounds } from "./map.js";

const EDITING_ZOOM = 21;
const STATUS = { new: "not in the reference map", unconfirmed: "only in the reference map" };

let outlined;
const outlines = [map, beforeMap].map((own) =>
  L.geoJSON(null, { interactive: false, color: "#fff", weight: 3, fill: false }).addTo(own),
);

/** `open` names the actions that can be taken. */
export function showBar(reviewer, editor, open) {
  byId("left").textContent = reviewer.left === null ? "" : `${number(reviewer.left)} left`;
  byId("subject").textContent = editor ? advise(editor) : describe(reviewer);
  byId("skip-label").textContent = reviewer.inQueue ? "Skip" : "Next";
  byId("judging").hidden = Boolean(editor);
  byId("editing").hidden = !editor;
  for (const button of document.querySelectorAll("button[data-action]")) {
    button.disabled = !open.includes(button.dataset.action);
  }
  byId("take-back").hidden = !open.includes("takeBack");
  const feature = editor ? null : reviewer.feature;
  if (feature !== outlined) outlines.forEach((outline) => outline.clearLayers().addData(feature ?? []));
  outlined = feature;
}

export function goTo(feature, { toEdit = false } = {}) {
  showBounds(featureBounds(feature), { padding: [50, 50], maxZoom: toEdit ? EDITING_ZOOM : CLOSE_ZOOM });
}

function describe({ feature, left, wrapped }) {
  if (!feature) return `${left === 0 ? "This queue is done." : "Next goes to the queue."} Or click any feature.`;
  const { area_m2: area, length_m: length, confidence, review, ...more } = feature.properties;
  const facts = [
    more.class === "road" ? "Road" : "Building",
    more.change,
    more.name,
    area && `${number(Math.round(area))} m²`,
    length && `${number(Math.round(length))} m`,
    STATUS[more.osm_status],
    typeof confidence === "number" && `confidence ${confidence.toFixed(2)}`,
    review && (more.review_outdated ? `${review} on an older flight` : review),
  ];
  return `${wrapped ? "Back at the start. " : ""}${facts.filter(Boolean).join(", ")}`;
}

function advise({ isNew }) {
  return isNew
    ? "Click each corner in turn, then save."
    : "Drag a corner, or the middle of a side for a new one. A right click removes one.";
}

// The bar takes its height from the map.
new ResizeObserver(() => map.invalidateSize({ animate: false })).observe(byId("map"));
