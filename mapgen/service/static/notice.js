// The line over the map that says why it is not all there.

import { isOffCoverage } from "./coverage.js";
import { counted, say } from "./dom.js";
import { clearError, showError } from "./errors.js";
import { map } from "./map.js";
import { allLayers, served } from "./served.js";
import { service } from "./session.js";
import { shownUploads, uploads } from "./uploads.js";

let reported; // so that an error that was dismissed stays away while its tiles are tried again

export function showNotice() {
  const canvases = allLayers().flatMap((layer) => layer.inView());
  const error = canvases.find((canvas) => canvas.error)?.error;
  if (!error) clearError("tiles");
  else if (error.message !== reported) showError(error, "tiles");
  reported = error?.message;
  say("notice", service ? describe(canvases) : "");
}

function describe(canvases) {
  const count = (field) => canvases.filter((canvas) => canvas[field]).length;
  if (count("error")) return `${counted(count("error"), "tile")} failed, and will be tried again`;
  // A tile that is only being refreshed still shows what it had.
  if (count("done")) return `Loading ${counted(count("done"), "tile")}…`;
  if (!served) return uploads.size ? "" : "Drop a GeoTIFF here to map it";
  if (isOffCoverage()) {
    const onUpload = shownUploads().some(({ bounds }) => bounds.intersects(map.getBounds()));
    return onUpload ? "" : "Nothing is mapped here. “Show all” leads back";
  }
  if (map.getZoom() < service.minzoom) return "Zoom in to map the imagery";
  return count("thinned") ? "Only the largest features are shown. Zoom in to see all" : "";
}
