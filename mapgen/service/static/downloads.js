// Saving what the filters let through. A view is saved whole or not at all.

import { byId, counted, element } from "./dom.js";
import { style } from "./filters.js";
import { map } from "./map.js";
import { served } from "./served.js";
import { service } from "./session.js";
import { shownUploads, uploaded } from "./uploads.js";

export function showDownloads() {
  const reason = whyIncomplete();
  const count = reason ? 0 : featuresInView().length;
  byId("download-view").disabled = !count;
  byId("download-upload").disabled = !shownUploads().length;
  byId("view-count").textContent = reason ?? `${counted(count, "feature")} in this view`;
}

function whyIncomplete() {
  const canvases = [served, uploaded].flatMap((layer) => layer?.inView() ?? []);
  if (canvases.some((canvas) => canvas.error)) return "Part of this view has not loaded";
  if (canvases.some((canvas) => canvas.request || canvas.stale)) return "This view is loading";
  if (canvases.some((canvas) => canvas.thinned)) return "Zoom in to save this view";
  return null;
}

function featuresInView() {
  const features = [served, uploaded].flatMap((layer) => layer?.featuresInView() ?? []);
  // An id alone is not enough: a feature that was drawn into map.gpkg has none.
  const key = ({ properties, geometry }) => `${properties.id} ${geometry.coordinates[0]}`;
  return [...new Map(features.map((feature) => [key(feature), feature])).values()];
}

function download(name, features, attribution) {
  const text = JSON.stringify({ type: "FeatureCollection", attribution: attribution || undefined, features });
  const href = URL.createObjectURL(new Blob([text], { type: "application/geo+json" }));
  element("a", { href, download: `${name}.geojson` }).click();
  URL.revokeObjectURL(href);
}

byId("download-view").addEventListener("click", () => {
  if (!whyIncomplete()) download("view", featuresInView(), served?.featuresInView().length && service.attribution);
});
byId("download-upload").addEventListener("click", () => {
  const files = shownUploads();
  const name = files.length === 1 ? files[0].name.replace(/^.*\/|\.[^.]*$/g, "") : "mapped";
  download(name, files.flatMap(({ boxed }) => boxed.map(({ feature }) => feature)).filter(style));
});
map.on("filters", showDownloads);
