// Reviewing: what each key, button and click does.

import { byId } from "./dom.js";
import { ShapeEditor } from "./editor.js";
import { clearError, showError } from "./errors.js";
import { map } from "./map.js";
import { goTo, showBar } from "./review-bar.js";
import { Reviewer } from "./reviewer.js";
import { service } from "./session.js";

const KEYS = {
  a: "accept", r: "reject", s: "skip", u: "undo", t: "takeBack", e: "edit", b: "drawBuilding", l: "drawRoad",
  enter: "save", escape: "cancel", backspace: "removeCorner",
};
const PEEK_KEY = "h";
// These are about the feature on the screen, and must never fall on one that the user has not seen.
const ON_SIGHT = ["accept", "reject", "takeBack", "edit"];

const reviewer = new Reviewer();
let editor;
let shown; // the feature that the bar describes
let lastTurn = Promise.resolve();

const ACTIONS = {
  accept: () => reviewer.judge("accept"),
  reject: () => reviewer.judge("reject"),
  skip: () => reviewer.skip(),
  async undo() {
    await reviewer.undo();
    byId("queue").value = reviewer.queue.name;
    byId("queue-class").value = reviewer.queue.kind;
  },
  takeBack: () => reviewer.takeBack(),
  edit() {
    goTo(reviewer.feature, { toEdit: true });
    startEditing(reviewer.feature.geometry);
  },
  drawBuilding: () => startDrawing({ type: "Polygon", coordinates: [[]] }),
  drawRoad: () => startDrawing({ type: "LineString", coordinates: [] }),
  save() {
    if (!editor.geometry) throw new Error(`This needs at least ${editor.fewestCorners} corners.`);
    return reviewer[editor.isNew ? "draw" : "reshape"](editor.geometry, stopEditing);
  },
  cancel: stopEditing,
  removeCorner: () => editor.removeLastCorner(),
};

/** Tell whether the click was used up, as for a corner. `feature` is the served one under it, if any. */
export function reviewClick(place, feature) {
  if (!service?.mapgen.writable) return false;
  if (editor?.isNew) editor.addCorner(place);
  if (!editor && feature && feature.properties.id !== reviewer.feature?.properties.id) {
    inTurn(() => reviewer.select(feature), { stay: true });
  }
  return Boolean(editor);
}

function openActions() {
  if (editor) return ["save", "cancel", editor.isNew && "removeCorner"];
  const { feature, canUndo } = reviewer;
  const onFeature = feature ? ["accept", "reject", "edit", feature.properties.review && "takeBack"] : [];
  return ["skip", "drawBuilding", "drawRoad", canUndo && "undo", ...onFeature];
}

function act(name) {
  const seen = shown;
  inTurn(() => {
    if (!openActions().includes(name) || (ON_SIGHT.includes(name) && seen !== reviewer.feature)) return;
    clearError("review");
    map.closePopup();
    return ACTIONS[name]();
  });
}

/** Steps run one at a time, so that an undo that is typed ahead finds its decision stored. */
function inTurn(step, { stay = false } = {}) {
  lastTurn = lastTurn.then(async () => {
    try {
      await step();
    } catch (error) {
      showError(error, "review");
    }
    showBar(reviewer, editor, openActions());
    if (!stay && reviewer.feature && reviewer.feature !== shown) goTo(reviewer.feature);
    shown = reviewer.feature;
  });
}

function startDrawing(geometry) {
  reviewer.select(null);
  startEditing(geometry);
}

function startEditing(geometry) {
  editor = new ShapeEditor({ geometry }, () => act("save"));
  document.body.classList.add("editing");
  document.body.classList.toggle("drawing", editor.isNew);
}

function stopEditing() {
  editor?.remove();
  editor = undefined;
  document.body.classList.remove("editing", "drawing");
}

function chooseQueue(start) {
  inTurn(() => {
    stopEditing();
    reviewer.choose({ name: byId("queue").value, kind: byId("queue-class").value });
    return start();
  });
}

function onKey(event) {
  const key = event.key?.toLowerCase();
  if (!service?.mapgen.writable || event.target === byId("token")) return;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === PEEK_KEY) document.body.classList.add("peeking");
  // Outside of editing, Enter still presses the button that has the focus.
  if (!KEYS[key] || (key.length > 1 && !editor)) return;
  event.preventDefault(); // or a list that has the focus would jump to that letter
  if (!event.repeat) act(KEYS[key]);
}

map.on("service", ({ earlier }) => {
  const { writable, compared, counts } = service.mapgen;
  byId("review").hidden = byId("review-bar").hidden = !writable;
  if (!writable) return;
  map.invalidateSize({ animate: false });
  const absent = { new: !compared, unconfirmed: !compared, outdated: !counts.outdated };
  for (const option of byId("queue").options) option.hidden = Boolean(absent[option.value]);
  if (earlier?.mapgen.writable) return inTurn(() => reviewer.count());
  byId("queue").value = compared ? "new" : "uncertain";
  chooseQueue(() => reviewer.count());
});
for (const id of ["queue", "queue-class"]) {
  byId(id).addEventListener("change", () => chooseQueue(() => reviewer.resume()));
}
for (const button of document.querySelectorAll("button[data-action]")) {
  button.addEventListener("click", () => act(button.dataset.action));
}
document.addEventListener("keydown", onKey);
for (const type of ["keyup", "blur"]) window.addEventListener(type, () => document.body.classList.remove("peeking"));
