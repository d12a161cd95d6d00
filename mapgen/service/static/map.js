// The Leaflet map. The modules also tell each other of changes through it, by these events:
//   "service"  the TileJSON is new or has changed
//   "filters"  a switch or the slider has changed
//   "tiles"    a tile has begun to load, has loaded or has failed

export const MAX_ZOOM = 22;
export const CLOSE_ZOOM = 19;
export const Z_INDEX = { imagery: 1, picture: 2, served: 3, uploaded: 4 };
const UNITED_STATES = [[24, -125], [50, -66]];

// Without a minZoom of its own, the map would take that of a layer and jump to it.
export const map = L.map("map", { minZoom: 0, maxZoom: MAX_ZOOM }).fitBounds(UNITED_STATES);
L.control.scale().addTo(map);

export const toBounds = ([west, south, east, north]) => L.latLngBounds([south, west], [north, east]);

export function showBounds(bounds, options) {
  map.fitBounds(bounds, { maxZoom: CLOSE_ZOOM, animate: false, ...options });
}
