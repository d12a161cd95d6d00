// The page: its controls, and what they do to the map. Data only ever enters the page as text.

import { get, predict, useToken } from "./api.js";
import { FeatureTiles, ImageryTiles, featureBounds, tileBounds } from "./layers.js";

const MAX_ZOOM = 22;
const FAR_ZOOM = 13; // from here out, a screen could hold more features than a page can
const FAR_LIMIT = 4000;
const UNITED_STATES = [[24, -125], [50, -66]];

const byId = (id) => document.getElementById(id);
const map = L.map("map", { maxZoom: MAX_ZOOM }).fitBounds(UNITED_STATES);
L.control.scale().addTo(map);

let service; // the TileJSON
let imagery, served, uploaded; // layers
let upload; // the last file that was mapped: { name, collection }
let outline; // around the feature that was clicked

function showError(error) {
  byId("error-text").textContent = error.message;
  byId("error").hidden = false;
  if (error.status === 401 || error.status === 403) byId("sign-in").hidden = false;
}

function colour({ properties }) {
  const isNew = properties.osm_status === "new";
  if (!byId(`show-${properties.class}`).checked || (isNew && !byId("show-new").checked)) return null;
  if (properties.confidence < byId("confidence").valueAsNumber) return null;
  return service.mapgen.colours[isNew ? "new" : properties.class];
}

function showNotice() {
  const waiting = (imagery?.pending ?? 0) + (served?.pending ?? 0);
  const tooFar = served && map.getZoom() < service.minzoom;
  const thinned = served?.inView().some((canvas) => canvas.thinned);
  let text = "";
  if (waiting) text = `Loading ${waiting} ${waiting === 1 ? "tile" : "tiles"}…`;
  else if (tooFar) text = "Zoom in to map the imagery";
  else if (thinned) text = "Only the largest features are shown. Zoom in to see all";
  else if (service && !served && !upload) text = "Drop a GeoTIFF here to map it";
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
  byId("download-view").disabled = !served || served.pending > 0 || tooFar || thinned;
}

function applyControls() {
  for (const [layer, box] of [[imagery, "show-imagery"], [uploaded, "show-upload"]]) {
    if (layer) map[byId(box).checked ? "addLayer" : "removeLayer"](layer);
  }
  byId("confidence-value").value = byId("confidence").valueAsNumber.toFixed(2);
  served?.repaint();
  uploaded?.repaint();
  map.closePopup();
}

async function loadTile(coords, signal) {
  const limit = Math.min(service.mapgen.max_tile_features, coords.z <= FAR_ZOOM ? FAR_LIMIT : Infinity);
  // Whole features, so that no outline is drawn along a tile's edge and a download holds no pieces.
  const address = L.Util.template(`v1/tiles/{z}/{x}/{y}.geojson?clip=false&limit=${limit}`, coords);
  return (await get(address, signal)).json();
}

function showService() {
  const { colours, compared, imagery_minzoom: imageryMinZoom, source } = service.mapgen;
  byId("description").textContent = service.description;
  byId("imagery-row").hidden = imageryMinZoom === null;
  byId("new-row").hidden = !compared;
  for (const [name, value] of Object.entries(colours)) byId(`swatch-${name}`).style.background = value;
  if (source === "none") return;

  const [west, south, east, north] = service.bounds;
  const options = { bounds: L.latLngBounds([south, west], [north, east]), maxZoom: MAX_ZOOM };
  const fitted = Math.min(map.getBoundsZoom(options.bounds), 19);
  const [longitude, latitude, zoom] = service.center;
  const place = /^#(\d+)\/(-?[\d.]+)\/(-?[\d.]+)$/.exec(location.hash)?.slice(1).map(Number);
  // The first view of much live imagery is small, since it waits for inference.
  const whole = source === "finished" || fitted >= Math.max(service.minzoom, zoom - 1);
  const [z, ...centre] = place ?? (whole ? [fitted, (south + north) / 2, (west + east) / 2] : [zoom, latitude, longitude]);
  map.setView(centre, z, { animate: false });

  if (imageryMinZoom !== null) imagery = new ImageryTiles({ ...options, minZoom: imageryMinZoom, zIndex: 1 });
  served = new FeatureTiles({ ...options, minZoom: service.minzoom, zIndex: 2, load: loadTile, colour });
  for (const layer of [imagery, served]) layer?.on("progress", showNotice).on("tileerror", ({ error }) => showError(error));
  served.addTo(map);
  if (service.attribution) map.attributionControl.addAttribution(service.attribution);
}

async function connect() {
  let latest;
  try {
    latest = await (await get("v1/tilejson.json")).json();
  } catch (error) {
    if (error.status === 401 && !byId("token").value) byId("sign-in").hidden = false;
    else showError(error);
    return;
  }
  byId("sign-in").hidden = byId("error").hidden = true;
  replaceService(latest);
}

function replaceService(latest) {
  for (const layer of [imagery, served]) layer?.remove();
  if (service?.attribution) map.attributionControl.removeAttribution(service.attribution);
  imagery = served = undefined;
  service = latest;
  showService();
  applyControls();
  showNotice();
}

/** Show the new map if the served one was replaced. A failure is left for the tiles to report. */
async function followService() {
  if (!served) return;
  const latest = await get("v1/tilejson.json").then((reply) => reply.json(), () => service);
  if (latest.mapgen.version !== service.mapgen.version) replaceService(latest);
}

function showUpload() {
  const boxed = upload.collection.features.map((feature) => ({ feature, box: featureBounds(feature) }));
  const load = async (coords) => {
    const tile = tileBounds(coords).pad(0.02);
    return { features: boxed.filter(({ box }) => tile.intersects(box)).map(({ feature }) => feature) };
  };
  uploaded?.remove();
  if (boxed.length) {
    const bounds = boxed.reduce((all, { box }) => all.extend(box), L.latLngBounds([]));
    map.fitBounds(bounds, { maxZoom: 19, animate: false });
  }
  uploaded = new FeatureTiles({ maxZoom: MAX_ZOOM, zIndex: 3, load, colour });
  const roads = boxed.filter(({ feature }) => feature.properties.class === "road").length;
  byId("upload-status").textContent = `${upload.name}: buildings ${boxed.length - roads}, roads ${roads}`;
  byId("upload-name").textContent = upload.name;
  byId("show-upload").checked = true;
  byId("upload-row").hidden = byId("download-upload").disabled = false;
  applyControls();
  showNotice();
}

async function mapFile(file) {
  const progress = byId("upload-progress");
  if (!file) return;
  if (!service) return showError(new Error("Connect to the service first."));
  if (!progress.hidden) return showError(new Error(`Wait for the first file, then drop ${file.name} again.`));
  const onSent = (share) => {
    if (share < 1) progress.value = share;
    else progress.removeAttribute("value");
    byId("upload-status").textContent = `${share < 1 ? "Sending" : "Mapping"} ${file.name}…`;
  };
  byId("error").hidden = true;
  progress.hidden = false;
  onSent(0);
  try {
    upload = { name: file.name, collection: await predict(file, onSent) };
    showUpload();
  } catch (error) {
    byId("upload-status").textContent = "";
    showError(error);
  } finally {
    progress.hidden = true;
  }
}

function describe(feature) {
  const table = document.createElement("table");
  for (const [name, value] of Object.entries(feature.properties)) {
    if (value === null) continue;
    const row = table.insertRow();
    row.appendChild(document.createElement("th")).textContent = name;
    row.insertCell().textContent = value;
  }
  return table;
}

function download(name, features) {
  const text = JSON.stringify({ type: "FeatureCollection", features });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/geo+json" }));
  link.download = `${name}.geojson`;
  link.click();
  URL.revokeObjectURL(link.href);
}

map.on("click", ({ latlng }) => {
  const feature = uploaded?.featureAt(latlng) ?? served?.featureAt(latlng);
  if (!feature) return;
  map.openPopup(describe(feature), latlng);
  outline = L.geoJSON(feature, { interactive: false, color: "#fff", fill: false }).addTo(map);
});
map.on("popupclose", () => outline?.remove());
map.on("moveend", () => {
  const { lat, lng } = map.getCenter();
  const place = `#${map.getZoom()}/${lat.toFixed(6)}/${lng.toFixed(6)}`;
  if (service && service.mapgen.source !== "none") history.replaceState(null, "", place);
  showNotice();
  followService();
});
window.addEventListener("focus", followService);

byId("layers").addEventListener("input", applyControls);
byId("dismiss").addEventListener("click", () => (byId("error").hidden = true));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(byId("token").value.trim());
  connect();
});
byId("file").addEventListener("change", async ({ target }) => {
  await mapFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
byId("download-view").addEventListener("click", () => download("view", served.featuresInView()));
byId("download-upload").addEventListener("click", () =>
  download(upload.name.replace(/\.[^.]*$/, ""), upload.collection.features.filter(colour)),
);
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") mapFile(event.dataTransfer.files[0]);
  });
}

connect();
