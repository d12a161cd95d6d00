// A feature's properties, shown where it was clicked.

import { element } from "./dom.js";
import { map } from "./map.js";

export function showPopup(feature, place) {
  const rows = Object.entries(feature.properties)
    .filter(([, value]) => value !== null)
    .map(([name, value]) => element("tr", {}, element("th", {}, name), element("td", {}, String(value))));
  const outline = L.geoJSON(feature, { interactive: false, color: "#fff", fill: false }).addTo(map);
  const popup = L.popup(place, { content: element("table", {}, ...rows) });
  popup.on("remove", () => outline.remove()).openOn(map);
}

map.on("filters", () => map.closePopup());
