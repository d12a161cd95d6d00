// Where there is something to see: an outline of each covered area, and a way to get to it.

import { getJson } from "./api.js";
import { byId, counted, element, number } from "./dom.js";
import { clearError, showError } from "./errors.js";
import { featureBounds, intersects } from "./geometry.js";
import { CLOSE_ZOOM, map, showBounds, toBounds } from "./map.js";
import { service } from "./session.js";

// An area that is smaller on the screen gets a dot to click.
const SMALL_PX = 40;
const LINE = { color: "#c9d3dc", weight: 1.5 };

let areas; // { feature, bounds, dot }, once they are known
let loading = false;
const outlines = L.layerGroup().addTo(map);
const renderer = L.canvas();

export async function loadCoverage() {
  areas = undefined;
  outlines.clearLayers();
  byId("areas").hidden = service.mapgen.source === "none";
  if (byId("areas").hidden) return;
  loading = true;
  try {
    showAreas((await getJson("v1/coverage.geojson")).features);
    clearError("coverage");
  } catch (error) {
    showError(error, "coverage");
  } finally {
    loading = false;
  }
}

export function isOffCoverage() {
  const view = map.getBounds();
  return areas?.every(({ feature, bounds }) => !view.intersects(bounds) || !intersects(feature, view));
}

/** Show all of the bounds, unless that is much live imagery, which would wait for inference. */
export function visit(bounds, [longitude, latitude]) {
  const closeEnough = Math.max(service.minzoom, service.center[2] - 1);
  if (service.mapgen.source === "finished" || map.getBoundsZoom(bounds) >= closeEnough) showBounds(bounds);
  else map.setView([latitude, longitude], service.center[2], { animate: false });
}

function showAreas(features) {
  outlines.clearLayers();
  areas = features.map((feature) => {
    const bounds = featureBounds(feature);
    const look = { ...LINE, renderer, radius: 9, fillOpacity: 0.4, bubblingMouseEvents: false };
    const dot = L.circleMarker(bounds.getCenter(), look).on("click", () => visit(bounds, centreOf(feature)));
    outlines.addLayer(L.geoJSON(feature, { ...LINE, renderer, fill: false, interactive: false }));
    return { feature, bounds, dot };
  });
  const choices = features.map(({ properties }, index) =>
    element("option", { value: index }, `${index + 1}. ${properties.name} (${number(properties.area_km2)} km²)`),
  );
  byId("area").replaceChildren(element("option", { value: "" }, `Go to one of ${counted(areas.length, "area")}`), ...choices);
  byId("area").hidden = areas.length < 2;
  showDots();
  map.fire("tiles");
}

const centreOf = ({ properties }) => [properties.longitude, properties.latitude];

function showDots() {
  for (const { bounds, dot } of areas ?? []) {
    const size = map.project(bounds.getNorthEast()).distanceTo(map.project(bounds.getSouthWest()));
    outlines[size < SMALL_PX && map.getZoom() < CLOSE_ZOOM ? "addLayer" : "removeLayer"](dot);
  }
}

byId("area").addEventListener("change", ({ target }) => {
  const area = areas[target.value];
  if (area) visit(area.bounds, centreOf(area.feature));
});
byId("show-all").addEventListener("click", () => {
  byId("area").value = "";
  showBounds(toBounds(service.bounds), { padding: [30, 30] });
});
map.on("zoomend", showDots);
window.addEventListener("online", () => service && !areas && !loading && loadCoverage());
