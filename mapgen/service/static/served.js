// The layers of what the service serves: its map and its imagery.

import { getJson } from "./api.js";
import { beforeMap } from "./before-map.js";
import { FeatureTiles } from "./feature-tiles.js";
import { isOn } from "./filters.js";
import { Z_INDEX, map, toBounds } from "./map.js";
import { service } from "./session.js";
import { ImageryTiles } from "./tiles.js";

const FAR_ZOOM = 13; // from here out, a screen could hold more features than a page can
const FAR_LIMIT = 4000;

export let served, imagery;
// Their twins on the map of the earlier flight.
let servedBefore, imageryBefore;
let withUnconfirmed = false;

export function replaceLayers() {
  for (const layer of allLayers()) layer.remove();
  imagery = served = imageryBefore = servedBefore = undefined;
  const { source, changes, imagery_minzoom: imageryMinZoom } = service.mapgen;
  if (source === "none") return;

  const { attribution, minzoom: minZoom } = service;
  const bounds = toBounds(service.bounds);
  if (imageryMinZoom !== null) imagery = new ImageryTiles({ bounds, minZoom: imageryMinZoom, zIndex: Z_INDEX.imagery });
  served = new FeatureTiles({ bounds, minZoom, attribution, zIndex: Z_INDEX.served, load });
  if (changes?.before_imagery) {
    imageryBefore = new ImageryTiles({ bounds, minZoom: imageryMinZoom ?? 0, zIndex: Z_INDEX.imagery, route: "before" });
  }
  if (changes) servedBefore = new FeatureTiles({ bounds, minZoom, zIndex: Z_INDEX.served, load }).addTo(beforeMap);
  applySwitches();
  served.addTo(map);
}

export function allLayers() {
  return [imagery, served, imageryBefore, servedBefore].filter(Boolean);
}

export function refreshFeatures() {
  for (const layer of [served, servedBefore]) layer?.refresh();
}

export function retryTiles() {
  for (const layer of allLayers()) layer.reload();
}

function load(coords, signal) {
  const limit = Math.min(service.mapgen.max_tile_features, coords.z <= FAR_ZOOM ? FAR_LIMIT : Infinity);
  // Whole features, so that no outline is drawn along a tile's edge and a download holds no pieces.
  const query = new URLSearchParams({ clip: false, limit, unconfirmed: withUnconfirmed });
  return getJson(L.Util.template(`v1/tiles/{z}/{x}/{y}.geojson?${query}`, coords), signal);
}

function applySwitches() {
  const action = isOn("imagery") ? "addLayer" : "removeLayer";
  if (imagery) map[action](imagery);
  if (imageryBefore) beforeMap[action](imageryBefore);
  if (withUnconfirmed !== isOn("unconfirmed")) {
    withUnconfirmed = isOn("unconfirmed");
    served?.refresh();
  }
}

map.on("filters", applySwitches);
window.addEventListener("online", retryTiles);
