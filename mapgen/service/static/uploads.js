// Mapping the user's own files, one after another, and showing each over its own picture.

import { predict } from "./api.js";
import { byId, counted, element, number } from "./dom.js";
import { onFiles } from "./dropping.js";
import { clearError, showError } from "./errors.js";
import { FeatureTiles } from "./feature-tiles.js";
import { isOn } from "./filters.js";
import { featureBounds, isLine } from "./geometry.js";
import { Z_INDEX, map, showBounds, toBounds } from "./map.js";
import { service } from "./session.js";
import { tileBounds } from "./tiles.js";

export const uploads = new Map(); // by name: { name, boxed, bounds, picture, box }
export const uploaded = new FeatureTiles({ zIndex: Z_INDEX.uploaded, load });
const rows = new Map(); // by name, also of the files that failed
const waiting = [];

export const shownUploads = () => [...uploads.values()].filter(({ box }) => box.checked);

async function load(coords) {
  const tile = tileBounds(coords).pad(0.02);
  const near = shownUploads().flatMap(({ boxed }) => boxed.filter(({ bounds }) => tile.intersects(bounds)));
  return { features: near.map(({ feature }) => feature) };
}

async function mapAll() {
  const failures = [];
  clearError("uploads");
  byId("upload-progress").hidden = false;
  for (; waiting.length; waiting.shift()) {
    const { name, getFile } = waiting[0];
    try {
      add(name, await mapFile(await getFile()));
    } catch (error) {
      const reason = error.message.includes(name) ? error.message : `${name}: ${error.message}`;
      setRow(name, element("p", { className: "failed" }, reason));
      failures.push(reason);
      const more = failures.length > 1 ? ` ${counted(failures.length, "file")} failed: see the list.` : "";
      showError({ message: failures[0] + more, status: error.status }, "uploads");
    }
  }
  byId("upload-progress").hidden = true;
  byId("upload-status").textContent = "";
}

function mapFile(file) {
  const most = service.mapgen.max_upload_mb;
  // The server would refuse it unread, which a browser may report as a lost connection.
  if (file.size > most * 1e6) throw new Error(`${file.name} is over ${number(most)} MB, the limit. Cut it into tiles.`);
  const onSent = (share) => {
    if (share < 1) byId("upload-progress").value = share;
    else byId("upload-progress").removeAttribute("value");
    const more = waiting.length > 1 ? ` ${waiting.length - 1} more to go.` : "";
    byId("upload-status").textContent = `${share < 1 ? "Sending" : "Mapping"} ${file.name}…${more}`;
  };
  onSent(0);
  return predict(file, onSent);
}

function add(name, { features, bbox, picture }) {
  const bounds = toBounds(bbox);
  const box = element("input", { type: "checkbox", checked: true, ariaLabel: `Show ${name}` });
  box.addEventListener("input", showUploads);
  const roads = features.filter(isLine).length;
  const visit = element("button", { className: "link", onclick: () => showBounds(bounds) }, name);
  const counts = element("p", {}, `${counted(features.length - roads, "building")}, ${counted(roads, "road")}`);
  setRow(name, box, element("div", {}, visit, counts));
  const place = { pane: "tilePane", zIndex: Z_INDEX.picture };
  uploads.set(name, {
    name,
    bounds,
    box,
    boxed: features.map((feature) => ({ feature, bounds: featureBounds(feature) })),
    picture: picture && L.imageOverlay(picture.url, toBounds(picture.bbox), place),
  });
  byId("imagery-row").hidden = false;
  showBounds(bounds);
  showUploads();
}

/** A file that is dropped again takes the place of its earlier result. */
function setRow(name, ...content) {
  uploads.get(name)?.picture?.remove();
  if (uploads.delete(name)) showUploads();
  if (!rows.has(name)) rows.set(name, byId("uploads").appendChild(element("li")));
  rows.get(name).replaceChildren(...content);
}

function showUploads() {
  showPictures();
  uploaded.addTo(map).refresh();
}

function showPictures() {
  for (const { picture, box } of uploads.values()) {
    if (picture) map[box.checked && isOn("imagery") ? "addLayer" : "removeLayer"](picture);
  }
}

onFiles((name, getFile) => {
  if (!service) return showError(new Error("Connect to the service first."), "session");
  if (waiting.push({ name, getFile }) === 1) mapAll();
});
map.on("filters", showPictures);
