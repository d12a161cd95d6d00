// For a list of changes: a second map beside the first, which shows the same place in the earlier flight.

import { byId } from "./dom.js";
import { MAX_ZOOM, map } from "./map.js";
import { service } from "./session.js";

export const beforeMap = L.map("before-map", { minZoom: 0, maxZoom: MAX_ZOOM, zoomControl: false, attributionControl: false });

let following = false;

function follow(leader, follower) {
  if (following || !service?.mapgen.changes) return;
  following = true;
  const pan = follower._loaded && follower.getZoom() === leader.getZoom();
  if (pan) follower.panTo(leader.getCenter(), { animate: false });
  else follower.setView(leader.getCenter(), leader.getZoom(), { animate: false });
  following = false;
}

/** Call it before any layer is added. */
export function showFlights() {
  const { changes } = service.mapgen;
  document.body.classList.toggle("changes", Boolean(changes));
  if (!changes) return;
  byId("before-name").textContent = changes.before;
  byId("after-name").textContent = changes.after;
  map.invalidateSize({ animate: false });
  follow(map, beforeMap);
}

map.on("drag moveend", () => follow(map, beforeMap));
beforeMap.on("drag dragend zoomend", () => follow(beforeMap, map));
map.on("filters", () => beforeMap.fire("filters"));
beforeMap.on("click", ({ latlng }) => map.fire("click", { latlng }));
new ResizeObserver(() => {
  beforeMap.invalidateSize({ animate: false });
  follow(map, beforeMap);
}).observe(byId("before-map"));
