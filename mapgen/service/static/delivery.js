// The button that writes the decisions into the map's files.

import { postJson } from "./api.js";
import { byId, counted, say } from "./dom.js";
import { clearError, showError } from "./errors.js";
import { map } from "./map.js";
import { followService, service } from "./session.js";

const BEHIND = "The latest decisions are saved, but are not yet in the files.";

byId("deliver").addEventListener("click", async () => {
  byId("deliver").disabled = true;
  say("delivery", "Writing the files. You can go on reviewing.");
  clearError("delivery");
  try {
    await followService();
    const written = service.mapgen.review_version;
    const { buildings, roads } = await postJson("v1/review/deliver");
    await followService();
    const held = `The files now hold ${counted(buildings, "building")} and ${counted(roads, "road")}.`;
    say("delivery", written === service.mapgen.review_version ? held : BEHIND);
  } catch (error) {
    say("delivery", "");
    showError(error, "delivery");
  } finally {
    byId("deliver").disabled = false;
  }
});

map.on("service", ({ earlier }) => {
  if (!earlier || byId("deliver").disabled) return;
  if (earlier.mapgen.version !== service.mapgen.version) say("delivery", "");
  else if (earlier.mapgen.review_version !== service.mapgen.review_version) say("delivery", BEHIND);
});
