// The page: it puts the other modules together.

import { openAddress } from "./address.js";
import { showFlights } from "./before-map.js";
import { loadCoverage, visit } from "./coverage.js";
import "./delivery.js";
import { byId } from "./dom.js";
import { showDownloads } from "./downloads.js";
import { map, toBounds } from "./map.js";
import { showNotice } from "./notice.js";
import { showPopup } from "./popup.js";
import { reviewClick } from "./review.js";
import { refreshFeatures, replaceLayers, served } from "./served.js";
import { connect, service } from "./session.js";
import { uploaded, uploads } from "./uploads.js";

map.on("service", ({ earlier }) => {
  const { source, version, review_version: reviewVersion, imagery } = service.mapgen;
  byId("description").textContent = service.description;
  byId("imagery-row").hidden = !imagery && !uploads.size;
  if (!earlier) showFlights();
  if (!earlier && source !== "none" && !openAddress()) visit(toBounds(service.bounds), service.center);
  if (version !== earlier?.mapgen.version) {
    replaceLayers();
    loadCoverage();
  } else if (reviewVersion !== earlier.mapgen.review_version) {
    refreshFeatures();
  }
});

map.on("click", ({ latlng }) => {
  const [own, feature] = [uploaded.featureAt(latlng), served?.featureAt(latlng)];
  if (reviewClick(latlng, own ? undefined : feature)) return;
  if (own ?? feature) showPopup(own ?? feature, latlng);
});

// Many tiles come and go at once, so the page is brought up to date once for all of them.
let due = false;
map.on("service tiles moveend layerremove", () => {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    showNotice();
    showDownloads();
  });
});

connect();
