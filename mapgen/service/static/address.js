// The view and its filters in the page's address: #zoom/latitude/longitude?layers=imagery,new&confidence=0.5

import { clearError, showError } from "./errors.js";
import { DEFAULT_FILTERS, SWITCHES, readFilters, setFilters } from "./filters.js";
import { MAX_ZOOM, map } from "./map.js";

let opened = false; // until the address has been read, no move of the map may overwrite it

/** Show what the address says, and tell whether it said anything that can be shown. */
export function openAddress() {
  opened = true;
  clearError("address");
  if (location.hash.length < 2) return false;
  const view = parse(location.hash.slice(1));
  if (!view) {
    showError(new Error("The place in that address cannot be read. It should end like #17/39.73/-121.84."), "address");
    return false;
  }
  map.setView(view.centre, view.zoom, { animate: false });
  setFilters(view.filters);
  return true;
}

function writeAddress() {
  if (!opened) return;
  const { lat, lng } = map.getCenter().wrap();
  const { layers, confidence } = readFilters();
  const query = [];
  if (String(layers) !== String(DEFAULT_FILTERS.layers)) query.push(`layers=${layers}`);
  if (confidence) query.push(`confidence=${confidence}`);
  const place = `#${map.getZoom()}/${lat.toFixed(6)}/${lng.toFixed(6)}`;
  history.replaceState(null, "", query.length ? `${place}?${query.join("&")}` : place);
}

function parse(text) {
  const match = /^([\d.]+)\/(-?[\d.]+)\/(-?[\d.]+)\/?(?:\?(.*))?$/.exec(text);
  if (!match) return null;
  const [zoom, latitude, longitude] = match.slice(1, 4).map(Number);
  const query = new URLSearchParams(match[4]);
  const layers = query.get("layers")?.split(",").filter(Boolean) ?? DEFAULT_FILTERS.layers;
  const confidence = Number(query.get("confidence"));
  // Each of these is false for NaN.
  const onEarth = zoom <= MAX_ZOOM && Math.abs(latitude) <= 90 && Math.abs(longitude) <= 180;
  const known = confidence >= 0 && confidence <= 1 && layers.every((name) => SWITCHES.includes(name));
  if (!onEarth || !known) return null;
  return { centre: [latitude, longitude], zoom: Math.round(zoom), filters: { layers, confidence } };
}

map.on("moveend filters", writeAddress);
window.addEventListener("hashchange", () => opened && (openAddress() || writeAddress()));
